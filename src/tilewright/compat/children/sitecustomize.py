"""Gives the stand-ins to the child processes of `tilewright run`, which find this folder on their `PYTHONPATH`."""

import contextlib
import importlib
import os
import sys

sys.path.remove(os.path.dirname(__file__))
with contextlib.suppress(ImportError):  # another Python, without Tilewright
    importlib.import_module("tilewright.compat")

_this = sys.modules.pop(__name__)
try:
    importlib.import_module(__name__)  # the one that this file hides
except ImportError:
    sys.modules[__name__] = _this
