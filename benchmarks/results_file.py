"""The JSON file from which an interrupted benchmark resumes."""

import json
from pathlib import Path
from typing import Any


def load_results(path: Path | None) -> dict[str, Any]:
    """Return the results saved at `path`, or an empty dict if there is no such file."""
    if path is None or not path.exists():
        return {}
    return json.loads(path.read_text())


def save_results(path: Path | None, results: dict[str, Any]) -> None:
    """Replace the file at `path` with `results` atomically. If `path` is None, do nothing."""
    if path is None:
        return
    temporary_path = path.with_name(path.name + ".tmp")
    temporary_path.write_text(json.dumps(results, indent=1))
    temporary_path.replace(path)
