"""Atomic file replacement."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the `with` block raises no exception.

    The temporary file is in the directory of `path`, and has the permissions of any existing file
    there. A pipe or a device cannot be replaced, so its own path is yielded.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)
        return
    target_path = Path(path).resolve()
    temporary_path = target_path.with_name(f".{token_hex(6)}.part")
    temporary_path.touch(exist_ok=False)
    try:
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        yield temporary_path
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)
