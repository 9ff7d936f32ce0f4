"""The window beside oterm, both timed from outside while a loopback server replays R1's replies.

    python -m benchmarks.window TRACES.jsonl HARNESS [--runs N]

HARNESS is the directory that holds termbench.py and run_oterm.py. oterm is installed with uv.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from mlxchat.benchmark.statistics import TABLE_HEADER, Comparison, compare_runs

OTERM_REQUIREMENT = "oterm==0.26.1"
METRICS = {
    ("window: CPU a token", "ms"): lambda result: result["cpu_ms_token"],
    ("window: key echo while streaming, p95", "ms"): lambda result: result["key_ms"]["p95"],
    ("window: launch to first key", "s"): lambda result: result["ready_s"],
    ("window: memory", "MB"): lambda result: result["rss_mb"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces")
    parser.add_argument("harness", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        uv, peer_venv = os.environ.get("UV") or shutil.which("uv"), f"{temporary_directory}/oterm"
        subprocess.run([uv, "venv", "-q", "-p", sys.executable, peer_venv], check=True)
        install_command = [
            uv,
            "pip",
            "install",
            "-q",
            "--no-config",
            "--compile-bytecode",
            "-p",
            peer_venv,
        ]
        subprocess.run([*install_command, OTERM_REQUIREMENT], check=True)
        # An installed package comes compiled; a checkout may not be.
        subprocess.run([sys.executable, "-m", "compileall", "-q", "mlxchat"], check=True)

        def measure_client(*client_command):
            harness = [sys.executable, options.harness / "termbench.py", "--traces", options.traces]
            env = os.environ | {"MLXCHAT_HOME": tempfile.mkdtemp(dir=temporary_directory)}
            return json.loads(subprocess.check_output([*harness, "--", *client_command], env=env))

        runs = compare_runs(
            "",
            "",
            lambda: measure_client(sys.executable, "-m", "mlxchat", "--server", "{url}"),
            lambda: measure_client(f"{peer_venv}/bin/python", options.harness / "run_oterm.py"),
            options.runs,
        )
    print(TABLE_HEADER)
    for (label, unit), get_metric in METRICS.items():
        print(Comparison(label, unit, [*map(get_metric, runs.ours)], [*map(get_metric, runs.peer)]))
    print(f"\nIdle CPU: {max(result['idle_cpu_pct'] for result in runs.ours)}%")


if __name__ == "__main__":
    main()
