"""Coarsening: doing several consecutive iterations of a block or loop variable at once, on larger tiles.

    copy(a, A[i * 64 : +64])      four at once      copy(a, A[i * 256 : +256])
    b[j] = 2 * a[j], j < 64            ->           b[j] = 2 * a[j], j < 256

A tile either holds the same in all the merged iterations, or it varies. The iterations' tiles then lie side by side
along its varying axis, which may be a new first axis. `axes` follows that from GM through the operations' indexing
maps, and `rewrite` makes the larger operations. Whether the iterations may run at once is for the caller to judge.
"""

from __future__ import annotations

from tilewright.transforms.coarsen.axes import CannotCoarsen, VaryingAxes, is_gather, varying_axes, with_plain_addresses
from tilewright.transforms.coarsen.rewrite import Group, coarsened

__all__ = ["CannotCoarsen", "Group", "VaryingAxes", "coarsened", "is_gather", "varying_axes", "with_plain_addresses"]
