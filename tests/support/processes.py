"""Finding processes, and waiting for them."""

import contextlib
import shutil
import subprocess
import time

import psutil
import pytest

POLL_INTERVAL_SECONDS = 0.005


def wait_until(condition, describe_state=lambda: "", timeout_seconds=90):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out. {describe_state()}"
        time.sleep(POLL_INTERVAL_SECONDS)
    return value


@contextlib.contextmanager
def start_process(command, **options):
    """As `Popen`, except that an exception in the block kills the process."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


def is_running(pid):
    try:
        return psutil.Process(pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return False


def get_descendant_pids(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def find_child_process(module, parent_pid=None):
    """The child that runs `module`. On a Mac, caffeinate may be a child too."""
    for child in psutil.Process(parent_pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if is_running(child.pid) and module in child.cmdline():
                return child
    return None


def wait_for_exit(pids):
    wait_until(lambda: not any(map(is_running, pids)), lambda: f"Some of {pids} still run.", 20)


def get_unshare_prefix(namespace_option):
    """The arguments that run a command in a new namespace. Skips the test if none can be made."""
    prefix = ["unshare", "--map-root-user", namespace_option]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip(f"needs Linux, and permission to run 'unshare {namespace_option}'")
    return prefix
