"""Finding a kernel by its file and name."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Any


def load_from_file(file: str, name: str) -> Any:
    """Runs the file, with its folder importable, but not as `__main__`."""
    if not Path(file).is_file():
        raise ValueError(f"name the kernel as FILE.py:FACTORY; there is no file {file or name!r}")
    sys.path.insert(0, str(Path(file).resolve().parent))
    names = runpy.run_path(file, run_name=Path(file).stem)
    if name not in names:
        raise ValueError(f"{file} defines no {name!r}")
    return names[name]
