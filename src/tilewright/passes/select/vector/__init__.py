"""Element-wise work and reductions as instructions of the vector unit."""

from tilewright.passes.select.vector.maps import select_map
from tilewright.passes.select.vector.reduce import select_reduce

__all__ = ["select_map", "select_reduce"]
