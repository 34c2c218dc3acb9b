"""NumPy at its best, for the benchmarks that compare with it. Import `np` from here, before anything imports NumPy."""

import os
import re
import subprocess
import sys

# Each of these can hold NumPy to slower code or fewer threads, and is read once, as NumPy loads.
_HANDICAPS = re.compile(r"(OPENBLAS|GOTO|MKL|BLIS|NVPL_BLAS|VECLIB)_.*|OMP_NUM_THREADS|NPY_(EN|DIS)ABLE_CPU_FEATURES")

if "numpy" in sys.modules:
    raise ImportError("NumPy has already read the environment; import yardstick first")
_ignored = [name for name in sorted(os.environ) if _HANDICAPS.fullmatch(name)]
for _name in _ignored:
    del os.environ[_name]

import numpy as np  # noqa: E402


def describe() -> str:
    """NumPy's version, its BLAS, the CPU that the BLAS chose its code for, and the settings that were ignored."""
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    verbose = os.environ | {"OPENBLAS_VERBOSE": "2"}
    loading = subprocess.run([sys.executable, "-c", "import numpy"], env=verbose, capture_output=True, text=True)
    core = re.search(r"Core: (\w+)", loading.stderr + loading.stdout)
    return (
        f"NumPy {np.__version__} with {blas['name']} {blas['version']}"
        + (f", using its {core[1]} code" if core else "")
        + " on all usable CPUs"
        + (f" (ignoring {', '.join(_ignored)})" if _ignored else "")
    )
