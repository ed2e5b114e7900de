"""Execute notebooks, and fail on any error. With --write, store the outputs in the notebooks."""

import argparse
import os
import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

CELL_TIMEOUT_SECONDS = 900
# A warning's source location, a progress bar's update, or the escape code that moves up a line.
TRANSIENT_OUTPUT = re.compile(r"^\S+\.py:\d+: |\r[^\r\n]*|\x1b\[A", re.MULTILINE)


def remove_transient_output(notebook: nbformat.NotebookNode) -> None:
    """Remove local file paths and progress bars from the standard error stored in `notebook`."""
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if output.get("name") == "stderr":
                output.text = TRANSIENT_OUTPUT.sub("", output.text)
                if not output.text.strip():
                    cell.outputs.remove(output)


def execute_notebook(path: Path, *, write: bool) -> None:
    """Execute the notebook at `path` in its own directory, and save its outputs if `write`."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        kernel_name="python3",
        resources={"metadata": {"path": str(path.parent)}},
        record_timing=False,
        timeout=CELL_TIMEOUT_SECONDS,
    )
    client.execute()
    if write:
        remove_transient_output(notebook)
        nbformat.write(notebook, path)
    print(f"ran {path.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="store the outputs")
    parser.add_argument("paths", nargs="+", type=Path, help="the notebooks to execute")
    arguments = parser.parse_args()
    # The kernel and the notebooks' shell commands must resolve to this environment.
    os.environ["PATH"] = str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]
    for path in arguments.paths:
        execute_notebook(path, write=arguments.write)


if __name__ == "__main__":
    main()
