"""The pipes of each kind of core, and the flags between them."""

from __future__ import annotations

from tilewright.ir.buffer import Core
from tilewright.ir.stmt import Pipe

PRESENT_EVENT_IDS, PRESENT_CROSS_CORE_IDS = 8, 16
EVENT_IDS, CROSS_CORE_IDS = 6, 11  # the vendor's compiler and libraries keep the rest
MAX_VERSIONS = 8  # a cross-core flag counts to 15, and there are six event ids for each pair of pipes

PIPES = {
    Core.CUBE: (Pipe.S, Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.FIX),
    Core.VECTOR: (Pipe.S, Pipe.MTE2, Pipe.V, Pipe.MTE3),
}
PIPE_OWNERS = {
    Pipe.V: Core.VECTOR,
    Pipe.MTE3: Core.VECTOR,
    Pipe.M: Core.CUBE,
    Pipe.MTE1: Core.CUBE,
    Pipe.FIX: Core.CUBE,
}
