"""The places where the languages that we accept give the same text different meanings."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Dialect:
    """What a `T.Kernel` block's conventions are. The defaults are those of a GPU-style kernel."""

    arch: int | None = None  # of the chips that it is written for, if not for all
    loose_shapes: bool = False  # the operands of a copy, a matmul or a reduction may be larger than it needs
    reduces_matrices: bool = False  # a reduction's `dim` counts the last two axes, even if one is subscripted away
    pads_l1_loads: bool = False  # a load at the origin of an L1 tile pads the rest of the tile
    pads_to_blocks: bool = False  # a load with a `pad_value` pads each row of its slice to a whole 32 bytes
    unchecked_extents: bool = False  # a tile operand is an address, and a copy, count or subscript may pass its slice
    saturates_fp8: bool = False  # a conversion to FP8 gives the largest finite value for all that lie beyond it
    widens_shifts: bool = False  # a narrow integer that is shifted left by a Python number or an index is an int32
    hides_tensors: bool = False  # a number that is used only in its block may take a tensor's name in a loop
    shadows_names: bool = False  # a loop's variable, and a rebinding that is used only in its block, end with the block


GPU = Dialect()
# This one is for TileLang's scripts alone.
TILELANG = Dialect(saturates_fp8=True, widens_shifts=True, hides_tensors=True, pads_to_blocks=True)
NPU = Dialect(loose_shapes=True, reduces_matrices=True, pads_l1_loads=True)
