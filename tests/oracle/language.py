"""The names of `T`."""

import functools
import inspect
import itertools
import types
from dataclasses import dataclass

import numpy as np

from oracle import combining, cores, dtypes, moves, points, scalars, tensors, tiles
from oracle.cores import running
from oracle.dtypes import INDEX
from oracle.memory import CUBE, VECTOR, Buffer, Variable
from oracle.scalars import Number, Size, apply, cast

Ref = object()
_BINARY = ("add", "sub", "mul", "div", "min", "max", "floordiv", "floormod", "bitwise_and", "bitwise_or", "bitwise_xor")
_UNARY = ("abs", "neg", "floor", "ceil", "trunc", "round", "sqrt", "rsqrt", "exp", "log", "tanh", "sigmoid")


@dataclass(frozen=True)
class Tensor:
    """A parameter's annotation. Its argument is given as plain values, whatever its layout."""

    sizes: tuple
    dtype: str
    layout: str | None = None

    @property
    def shape(self):
        return tuple(map(int, self.sizes))


class ScalarType(str):
    def __call__(self, value):
        return cast(value, str(self))


class Kernel(Exception):
    """Gives the running block's indices. With no block running, it is raised, to tell the launcher its grid."""

    def __init__(self, *extents, threads=None, is_npu=False):
        self.extents, self.has_vid = tuple(map(int, extents)), is_npu and threads is None

    def __enter__(self):
        if (core := running.core) is None:
            raise self
        indices = core.block.indices + [Number(int(core.name == 1), INDEX)] * self.has_vid
        return indices[0] if len(indices) == 1 else indices

    def __exit__(self, *_):
        return False


def macro(function):
    """A macro is a function. A parameter marked `T.Ref` is given its argument's place, and any other its value."""
    signature = inspect.signature(function)

    def call(*args, **keywords):
        given = signature.bind(*args, **keywords).arguments
        is_reference = {name: signature.parameters[name].annotation is Ref for name in given}
        return function(**{name: value.place if is_reference[name] else value for name, value in given.items()})

    return call


def serial(*bounds):
    return (Number(at, INDEX) for at in range(*bounds))


def Pipelined(*bounds, num_stages=0):
    return serial(*bounds)


def grid(*extents):
    return serial(*extents) if len(extents) == 1 else itertools.product(*map(serial, extents))


def Persistent(domain, wave_size, index):
    """Which core takes which task is left open, so this takes them in row-major order."""
    return itertools.islice(grid(*domain), int(index), None, int(wave_size))


def view(src, shape=None, dtype=None):
    dtype = dtype or src.dtype
    shape = shape or (*src.shape[:-1], src.shape[-1] * dtypes.bits(src.dtype) // dtypes.bits(dtype))
    assert np.prod(shape) * dtypes.bits(dtype) == src.data.nbytes * 8, "a view has the bytes of its tile"
    return Buffer(shape, str(dtype), src.home, src.storage, src.offset)


def annotate_address(offsets):
    for tile, offset in offsets.items():
        running.core.pin(tile, offset)


def _allocator(home):
    return lambda shape, dtype: running.core.allocate(shape, str(dtype), home)


def _function(name):
    def call(first, *rest):
        result = functools.reduce(functools.partial(apply, name), rest, first) if rest else apply(name, first)
        is_constant = all(type(each) is int for each in (first, *rest)) and result.dtype == INDEX
        return int(result) if is_constant else result

    return call


def _no_effect(*_):
    """The statements of a block already take effect in order."""


def namespace(sizes):
    """`T`, for a run in which the symbolic sizes have these values."""
    tile = {name: value for name, value in vars(tiles).items() if inspect.isfunction(value)}
    tile |= {name: tiles.binary(name) for name in _BINARY} | {name: tiles.unary(name) for name in _UNARY}
    return types.SimpleNamespace(
        **{name: ScalarType(name) for name in (*dtypes.FLOATS, *dtypes.INTEGERS, "bool")},
        **{name: _function(name) for name in (*_BINARY, *_UNARY, "ceildiv")},
        **{f"alloc_{kind}": _allocator(VECTOR) for kind in ("shared", "fragment", "ub")},
        **{f"alloc_{kind}": _allocator(CUBE) for kind in ("L1", "L0A", "L0B", "L0C")},
        **{f"reduce_{name}": moves.reduction(name) for name in ("sum", "max", "min", "abssum", "absmax")},
        **{name: getattr(moves, name) for name in ("copy", "fill", "clear", "gemm_blockscaled")},
        **{name: getattr(cores, name) for name in ("set_cross_flag", "wait_cross_flag", "sync_all")},
        **dict.fromkeys(("gemm", "gemm_v0", "mma"), moves.gemm),
        **dict.fromkeys(("sync_threads", "barrier_all", "pipe_barrier", "set_flag", "wait_flag"), _no_effect),
        **dict.fromkeys(("serial", "unroll"), serial),
        **dict.fromkeys(("view", "reshape"), view),
        **{each.__name__: each for each in (Tensor, Kernel, macro, Pipelined, Persistent, grid, annotate_address)},
        **tensors.names(Tensor),
        **combining.NAMES,
        Parallel=points.Parallel,
        Ref=Ref,
        alloc_var=Variable,
        cast=lambda value, dtype: cast(value, str(dtype)),
        clamp=lambda x, least, most: apply("min", apply("max", x, least), most),
        if_then_else=scalars.select,
        infinity=lambda dtype: cast(np.inf, str(dtype)),
        prim_func=lambda function: function,
        symbolic=lambda name: Size(sizes[name], INDEX),
        tile=types.SimpleNamespace(**tile),
    )
