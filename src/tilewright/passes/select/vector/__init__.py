"""Element-wise work, reductions, scans and sorts as instructions of the vector unit."""

from tilewright.passes.select.vector.maps import select_map
from tilewright.passes.select.vector.reduce import select_reduce
from tilewright.passes.select.vector.scan import select_scan
from tilewright.passes.select.vector.sort import select_sort

__all__ = ["select_map", "select_reduce", "select_scan", "select_sort"]
