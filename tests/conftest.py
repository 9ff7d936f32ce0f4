import asyncio
import contextlib
import gc
import os
import signal
import socket
import socketserver
import uuid

import psutil
import pytest
from hypothesis import HealthCheck, settings

from mlxchat.backends.daemon_control import stop_daemon
from mlxchat.protocol.endpoint import get_socket_path
from tests.support.daemon import InProcessDaemon
from tests.support.processes import is_running, wait_until

os.environ["MLX_ENABLE_TF32"] = "0"  # or some GPUs multiply float32 with 10 bits of precision
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle BLAS threads spin, and the models are tiny
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every subprocess compiles the package again

# A shell's background job ignores SIGINT, and nohup SIGHUP. Subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

socket.getfqdn = str  # http.server calls it, and on a Mac it can take half a minute
socketserver.TCPServer.request_queue_size = 128  # macOS resets connections past the default of 5

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--all-kills", action="store_true", help="kill the app at 200 moments, not one per phase"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "daemon_process: clients start the daemon as a process")


def pytest_collection_finish():
    """Every full collection, such as the one at a model's unload, would scan all the imports."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    """Isolates the test from the user's chats, settings, models and API key.

    An indirect parameter sets the directory's name.
    """
    home_directory = tmp_path / getattr(request, "param", "home")
    monkeypatch.setenv("MLXCHAT_HOME", str(home_directory))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.delenv("MLXCHAT_API_KEY", raising=False)
    return home_directory


@pytest.fixture(autouse=True)
def extend_probe_timeout(monkeypatch):
    """A probe that times out changes the requests that follow it."""
    monkeypatch.setattr("mlxchat.backends.remote.generation.PROBE_TIMEOUT_SECONDS", 60)


@pytest.fixture(autouse=True)
def daemon(home, request):
    """The test's in-process daemon; None if the test is marked `daemon_process`."""
    uses_process = request.node.get_closest_marker("daemon_process")
    in_process_daemon = None if uses_process else InProcessDaemon()
    yield in_process_daemon
    if in_process_daemon:
        in_process_daemon.stop()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLXCHAT_HOME", str(home))
        if (socket_path := get_socket_path()).exists():
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(stop_daemon())
            socket_path.unlink(missing_ok=True)  # a killed daemon leaves it


@pytest.fixture(scope="session", autouse=True)
def process_leak_check():
    """Fails the run if a process that a test started outlives it, and kills that process."""
    os.environ["MLXCHAT_TEST_RUN"] = run_id = uuid.uuid4().hex
    yield
    processes = [
        process
        for process in psutil.process_iter(["environ", "cmdline"])
        if (process.info["environ"] or {}).get("MLXCHAT_TEST_RUN") == run_id
    ]
    with contextlib.suppress(AssertionError):  # a killed daemon's compiler may still be running
        wait_until(lambda: not any(is_running(p.pid) for p in processes), timeout_seconds=30)
    leaked = [process for process in processes if is_running(process.pid)]
    for process in leaked:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert not [process.info["cmdline"] for process in leaked]
