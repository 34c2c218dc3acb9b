"""`T.simd`: the vector registers of the Ascend 950, as operations on tiles of 256 bytes."""

from tilewright.frontend import calls
from tilewright.language import refusals
from tilewright.language.simd.across import *  # noqa: F403
from tilewright.language.simd.arithmetic import *  # noqa: F403
from tilewright.language.simd.masks import *  # noqa: F403
from tilewright.language.simd.places import *  # noqa: F403
from tilewright.language.simd.transfers import *  # noqa: F403

calls.publish(globals(), "T.simd.")
__getattr__ = refusals.missing_names(globals(), "T.simd.", {})
