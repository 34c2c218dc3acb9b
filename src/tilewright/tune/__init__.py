"""Choosing a kernel's tile sizes by modelled time, with no card."""

from tilewright.runtime.trials import Trial
from tilewright.tune.spaces import combinations, matmul_tilings
from tilewright.tune.tuner import autotune

__all__ = ["Trial", "autotune", "combinations", "matmul_tilings"]
