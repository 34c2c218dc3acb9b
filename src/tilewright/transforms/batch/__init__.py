"""Batching: doing the Vector work of several blocks or iterations, the members of a batch, along a new first axis.

    copy(x, X[t, :])                           copy(x[0:count, :], X[first : +count, :])
    scale = 1 / total[0]             ->        scale[m] = 1 / total[m, 0]
    x[j] = x[j] * scale                        x[m, j] = x[m, j] * scale[m]
    copy(Y[Place[t], :], x)                    for m < count: copy(Y[Place[first + m], :], x[m, :])

Unlike coarsening, it takes any statement, since what has no form for a whole batch is done member by member. The count
may be a run-time value, and nothing is computed for members that do not exist.
"""

from __future__ import annotations

from tilewright.transforms.batch.members import Batch, CannotBatch, slices_tensors
from tilewright.transforms.batch.rewrite import batched

__all__ = ["Batch", "CannotBatch", "batched", "slices_tensors"]
