"""The limits of the chip that `TILEWRIGHT_CHIP` names: its Cube's rate on 16-bit floats, and its rate from HBM."""

from tilewright.chips import get_chip
from tilewright.chips.timing import timing_constants

_CHIP = get_chip()
_CORE_CYCLES_PER_US = _CHIP.cube_cores * _CHIP.clock_mhz
FLOPS_PER_US = 2 * 16**3 * _CORE_CYCLES_PER_US
BYTES_PER_US = _CHIP.hbm_rate * timing_constants(_CHIP)["hbm_scale"] * _CORE_CYCLES_PER_US
