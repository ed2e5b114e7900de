"""Run DADApy and intRinsic, which have separate environments (see install_peers.sh)."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

PEERS_DIRECTORY = Path(__file__).parents[1] / ".peers"
DADAPY_PYTHON = PEERS_DIRECTORY / "dadapy/bin/python"
RSCRIPT = PEERS_DIRECTORY / "intrinsic/bin/Rscript"


def run_command(*command: str | Path) -> str:
    """Return the standard output of `command`, or raise if it fails."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_dadapy(code: str, X: np.ndarray) -> Any:
    """Run Python `code` with `X` defined, and return the JSON-serializable `result` it sets."""
    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory, "X.npy")
        np.save(data_path, X)
        script = (
            f"import json, time, numpy as np, dadapy\nX = np.load({str(data_path)!r})\n"
            f"{code}\nprint(); print(json.dumps(result))"
        )
        output = run_command(DADAPY_PYTHON, "-c", script)
    return json.loads(output.splitlines()[-1])


def run_intrinsic(code: str, X: np.ndarray) -> np.ndarray:
    """Run R `code` with the matrix `X` defined, and return the numeric `result` it sets."""
    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory, "X.txt")
        script_path = Path(directory, "run.R")
        result_path = Path(directory, "result.txt")
        np.savetxt(data_path, X)
        script_path.write_text(
            f'library(intRinsic)\nX <- as.matrix(read.table("{data_path}"))\n{code}\n'
            f'write.table(result, "{result_path}", row.names = FALSE, col.names = FALSE)\n'
        )
        run_command(RSCRIPT, script_path)
        return np.loadtxt(result_path)
