"""Install mlxchat outside the checkout, and run its main job from there.

With no argument, the wheel is installed once. With the paths of the oldest and the newest Python,
it is installed in every supported way, and with the lowest versions that pyproject.toml allows.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.models import create_scripted_model
from tests.support.pseudo_terminal import Terminal

CHECKOUT_DIRECTORY = Path(__file__).parents[1]
UV = os.environ.get("UV", "uv")
ANSWER = r"Seventeen: \(x^2\)"


def run_command(*command, **options):
    result = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    if result.returncode:
        sys.exit(f"Failed: {' '.join(result.args)}\n{result.stdout}{result.stderr}")
    return result.stdout


def install_with_uv_tool(directory, python, source, *options):
    variables = {"UV_TOOL_DIR": str(directory / "tools"), "UV_TOOL_BIN_DIR": str(directory / "bin")}
    command = UV, "tool", "install", "--python", python, *options, source
    run_command(*command, env=os.environ | variables)


def install_with_pip(directory, python, source):
    run_command(python, "-m", "venv", directory)
    run_command(directory / "bin" / "pip", "install", "--no-compile", source)


def install_with_lowest_versions(directory, python, source):
    constraints_path = directory / "lowest.txt"
    command = UV, "pip", "compile", "--resolution", "lowest-direct", "--python", python
    constraints_path.write_text(run_command(*command, CHECKOUT_DIRECTORY / "pyproject.toml"))
    install_with_uv_tool(directory, python, source, "--constraints", constraints_path)


def check_main_job(directory, model):
    """With nothing else on PATH, and therefore no compiler."""
    environment = {
        "MLXCHAT_HOME": directory / "home",
        "PATH": directory / "bin",
        "TMPDIR": directory,
    }
    program, options = directory / "bin" / "mlxchat", {"env": environment, "cwd": directory}
    answer = run_command(program, "ask", "--tools", "--model", model, "What is 221/13?", **options)
    assert answer == ANSWER + "\n", answer
    page = run_command(program, "export", "last", "--format", "html", **options)
    assert "<math" in page, page
    with Terminal([program, "--model", model], **options) as window:
        window.expect("F1 help")
        window.type("Again\r")
        window.expect("x²")
        window.type("\x11")
        assert window.wait() == 0, window.text
    loaded_models = json.loads(run_command(program, "ps", "--json", **options))
    assert [status["model"] for status in loaded_models] == [str(model)], loaded_models
    run_command(program, "stop", **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", metavar="PYTHON", help="oldest first")
    pythons = parser.parse_args().pythons
    with tempfile.TemporaryDirectory() as temporary_name:
        build_directory = Path(temporary_name).resolve()
        model = create_scripted_model(build_directory / "model", f"Divide it.</think>{ANSWER}")
        run_command(UV, "build", "--wheel", "--out-dir", build_directory, CHECKOUT_DIRECTORY)
        [wheel] = build_directory.glob("*.whl")
        cases = [(install_with_uv_tool, sys.executable, wheel)]
        if pythons:
            sources = wheel, f"git+{CHECKOUT_DIRECTORY.as_uri()}"
            cases = [*itertools.product((install_with_uv_tool, install_with_pip), pythons, sources)]
            cases.append((install_with_lowest_versions, pythons[0], wheel))
        for install, python, source in cases:
            with tempfile.TemporaryDirectory() as directory:
                install(Path(directory), python, source)
                check_main_job(Path(directory), model)
            source_name = "wheel" if source == wheel else "git URL"
            method = install.__name__.removeprefix("install_").replace("_", " ")
            version = run_command(python, "--version").strip()
            print(f"ok: {source_name}, {method}, {version}", flush=True)


if __name__ == "__main__":
    main()
