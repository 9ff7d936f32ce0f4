import subprocess
import sys

MLXCHAT = [sys.executable, "-m", "mlxchat"]


def build_patched_command(module, **constants):
    """As `MLXCHAT`, with `constants` replacing those of `module`."""
    code = f"import {module}; vars({module}).update({constants!r}); import mlxchat.__main__"
    return [sys.executable, "-c", code]


# For tests that compare standard error, to which a slow prefill would add lines of progress.
MLXCHAT_WITHOUT_PROGRESS_LOG = build_patched_command(
    "mlxchat.cli.progress", _LOG_INTERVAL_SECONDS=1000
)


def run_mlxchat(*arguments, input="", **options):
    """Run the real command line, as a script would."""
    command = [*MLXCHAT, *map(str, arguments)]
    return subprocess.run(
        command, input=input, capture_output=True, text=True, timeout=200, **options
    )
