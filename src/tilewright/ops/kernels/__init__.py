"""The tile programs behind the operators."""

import functools

from tilewright.runtime import jit as runtime

# An operator's caller does not choose the tiles, and so has no use for advice on them.
jit = functools.partial(runtime.jit, pass_configs={"tilewright.advise": False})
