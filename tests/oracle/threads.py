"""Kernels that use threads or have several phases, written from docs/threads.md.

Each thread has its own Python names. A statement is evaluated in all the threads that reach it, and only then do they
store. Values are plain NumPy numbers, so this serves for kernels in which nothing rounds or wraps.
"""

import ast
import itertools
import math
import types
from dataclasses import dataclass, field

import numpy as np

from oracle.memory import Result
from oracle.scalars import Undecided

_WARP = 32
_ONCE = ("T.alloc_shared", "T.alloc_global", "T.copy")
_SOURCES = {  # the lane that a lane reads
    "T.shfl_sync": lambda lane, n: n % _WARP,
    "T.shfl_xor": lambda lane, n: lane ^ n,
    "T.shfl_down": lambda lane, n: lane + n if lane + n < _WARP else lane,
    "T.shfl_up": lambda lane, n: lane - n if lane >= n else lane,
}
_REDUCTIONS = {"T.warp_reduce_sum": sum, "T.warp_reduce_max": max, "T.warp_reduce_min": min, "T.any_sync": any}


class _Array:
    """Outside a tensor, reads give 0 and writes are skipped. A tile must not be left."""

    def __init__(self, data, is_tensor=False):
        self.data, self.is_tensor = data, is_tensor

    def _holds(self, at):
        is_inside = all(0 <= index < size for index, size in zip(np.atleast_1d(at), self.data.shape, strict=True))
        assert is_inside or self.is_tensor, f"{at} is outside a tile"
        return is_inside

    def __getitem__(self, at):
        return self.data[at] if self._holds(at) else self.data.dtype.type(0)

    def __setitem__(self, at, value):
        if self._holds(at):
            self.data[at] = value


@dataclass
class _Thread:
    number: int
    names: dict
    variables: dict = field(default_factory=dict)  # the type of each T.alloc_var
    exit: type | None = None  # the `break`, `continue` or `return` that it is carrying out

    def value(self, node):
        if not hasattr(node, "code"):
            node.code = compile(ast.unparse(node), "<kernel>", "eval")
        return eval(node.code, self.names)


def _language(indices=(0, 0, 0)):
    return types.SimpleNamespace(
        **{"min": min, "max": max, "abs": abs, "if_then_else": lambda test, a, b: a if test else b},
        **dict.fromkeys(("serial", "unroll", "vectorized", "Parallel"), range),
        **dict.fromkeys(("sync_threads", "sync_grid"), lambda: None),
        **dict.fromkeys(("alloc_local", "alloc_shared"), lambda shape, dtype: _Array(np.zeros(shape, dtype))),
        alloc_global=lambda shape, dtype: _Array(np.zeros(shape, dtype), is_tensor=True),
        alloc_var=lambda dtype, init=0: np.dtype(dtype).type(init),
        cast=lambda value, dtype: np.dtype(dtype).type(value),
        copy=lambda src, dst: np.copyto(dst.data, src.data),
        get_thread_binding=lambda dim=0: indices[dim],
    )


def run(source, arguments, sizes=None):
    """As `oracle.run`."""
    tensors = {name: _Array(np.array(value), is_tensor=True) for name, value in arguments.items() if np.ndim(value)}
    host = _Thread(0, {**arguments, **tensors, **(sizes or {}), "T": _language()})
    for node in ast.parse(source).body[-1].body:
        if not isinstance(node, ast.With):
            list(_statement(node, [host]))
            continue
        launch = node.items[0]
        (count,), threads = map(host.value, launch.context_expr.args), host.value(launch.context_expr.keywords[0].value)
        blocks = [
            _block(node.body, _threads(threads, {**host.names, launch.optional_vars.id: bx})) for bx in range(count)
        ]
        list(itertools.zip_longest(*blocks))  # each block stops at T.sync_grid
    return {name: Result(tensor.data, 0.0) for name, tensor in tensors.items()}


def _threads(counts, names):
    shape = (*np.atleast_1d(counts).tolist(), 1, 1)[:3]
    places = [np.unravel_index(number, shape, order="F") for number in range(math.prod(shape))]
    return [_Thread(number, {**names, "T": _language(list(map(int, at)))}) for number, at in enumerate(places)]


def _called(node):
    return ast.unparse(node.func) if isinstance(node, ast.Call) else None


def _block(nodes, threads):
    for node in nodes:
        if threads := [thread for thread in threads if thread.exit is None]:
            yield from _statement(node, threads)


def _statement(node, threads):
    match node:
        case ast.If(test, then, otherwise):
            taken = list(map(bool, _values(test, threads)))
            for arm, nodes in ((True, then), (False, otherwise)):
                yield from _block(nodes, [thread for thread, it in zip(threads, taken, strict=True) if it == arm])
        case ast.For(target, points, body) if _called(points) == "T.Parallel":
            yield from _block(
                body, [_Thread(0, {**threads[0].names, target.id: at}) for at in threads[0].value(points)]
            )
        case ast.For() | ast.While():
            yield from _loop(node, threads)
        case ast.Break() | ast.Continue() | ast.Return():
            for thread in threads:
                thread.exit = type(node)
        case ast.AugAssign(target, op, value):
            _assign(target, ast.BinOp(target, op, value), threads)
        case ast.Assign([target], value):
            _assign(target, value, threads)
        case ast.Expr(call) if _called(call) == "T.atomic_add":
            element, addend = call.args
            for thread, at, value in zip(
                threads, _values(element.slice, threads), _values(addend, threads), strict=True
            ):
                thread.value(element.value)[at] += value
        case ast.Expr(call) if _called(call) == "T.sync_grid":
            yield
        case ast.Expr(call):
            _values(call, threads)


def _loop(node, threads):
    is_counted = isinstance(node, ast.For)
    ranges = {thread.number: thread.value(node.iter) for thread in threads if is_counted}
    for step in itertools.count():
        threads = [it for it in threads if (step < len(ranges[it.number]) if is_counted else it.value(node.test))]
        if not threads:
            return
        for thread in threads if is_counted else ():
            thread.names[node.target.id] = ranges[thread.number][step]
        yield from _block(node.body, threads)
        staying = [thread for thread in threads if thread.exit in (None, ast.Continue)]
        for thread in threads:
            thread.exit = thread.exit if thread.exit is ast.Return else None
        threads = staying


def _values(node, threads):
    """An expression's value in each thread. A shuffle or a reduction must be the whole expression."""
    name = _called(node)
    if name in _ONCE:
        return [threads[0].value(node)] * len(threads)
    if name not in (*_SOURCES, *_REDUCTIONS):
        return [thread.value(node) for thread in threads]
    offered = {divmod(thread.number, _WARP): thread.value(node.args[0]) for thread in threads}
    if name in _REDUCTIONS:
        return [_REDUCTIONS[name](it for at, it in offered.items() if at[0] == warp) for warp, _ in offered]
    distances = _values(node.args[1], threads)
    sources = [(warp, _SOURCES[name](lane, n)) for (warp, lane), n in zip(offered, distances, strict=True)]
    if not offered.keys() >= set(sources):
        raise Undecided("a shuffle reads a thread that does not take part")
    return [offered[source] for source in sources]


def _assign(target, node, threads):
    values = _values(node, threads)
    if isinstance(target, ast.Name):
        for thread, value in zip(threads, values, strict=True):
            if _called(node) == "T.alloc_var":
                thread.variables[target.id] = type(value)
            thread.names[target.id] = thread.variables.get(target.id, lambda same: same)(value)
        return
    stores = {}
    for thread, value in zip(threads, values, strict=True):
        if stores.setdefault((thread.value(target.value), thread.value(target.slice)), value) != value:
            raise Undecided("threads store different values to one element")
    for (array, at), value in stores.items():
        array[at] = value
