"""What is computed at one point of a tensor."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.backend.indices import Affine, DynamicFloat, Shape, is_dynamic
from tilewright.ops.kernels.products import Windows

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32")
DTYPES = (*FLOATS, "bool", "uint8", "int8", "int16", "int32", "int64")
REDUCTIONS = ("sum", "amax", "amin", "prod")
COMPARISONS = ("eq", "ne", "lt", "le")
_MOST_INDEX = 2**31


@dataclass(eq=False, slots=True)
class Storage:
    """A tensor's memory: an input of the plan, or `size` elements that the plan allocates."""

    dtype: str
    size: int


class View(NamedTuple):
    """A storage as a kernel's argument sees it."""

    storage: Storage
    shape: Shape
    strides: Shape
    offset: int = 0


class Access(NamedTuple):
    """What a load or a store touches, beyond its linear address.

    Each of `axes`, a size and a stride, has an index among the node's arguments. Outside such an axis a load gives
    zero. `combine` names a store's atomic operation.
    """

    storage: Storage
    axes: tuple[tuple[int, int], ...] = ()
    combine: str | None = None


class Product(NamedTuple):
    """Two stacks of matrices. With `windows`, `a` is an NHWC image, and stands for their matrix."""

    a: View
    b: View
    windows: Windows | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """`op` is a function of the tile language, one of `REDUCTIONS`, or one of these:

    - "const", whose `data` is a number, and "index", whose value is `at`;
    - "load" and "store", with the address `at` and an `Access`. A store's last argument is the value;
    - "checked", an index that must lie below `data`;
    - "product", an element of a `Product`. Its arguments are the place in the stack, the row and the column.
    """

    op: str
    dtype: str
    args: tuple[Node, ...] = ()
    at: Affine | None = None
    data: Any = None

    @property
    def address(self) -> Affine:
        assert self.at is not None
        return self.at


def working_type(dtype: str) -> str:
    """The type in which arithmetic on this one is done."""
    return "float32" if dtype in HALVES else dtype


def index(at: Affine) -> Node:
    return Node("index", "int64", at=at)


def constant(number: Any, dtype: str, rank: int) -> Node:
    if isinstance(number, int) and (is_dynamic(number) or (dtype == "int64" and abs(number) < _MOST_INDEX)):
        return cast(index(Affine.along(None, rank, offset=number + 0)), dtype)
    if isinstance(number, DynamicFloat):
        return cast(Node("const", "float32", data=number), dtype)
    return Node(
        "const", dtype, data=float(number) if dtype in FLOATS else bool(number) if dtype == "bool" else int(number)
    )


def cast(node: Node, dtype: str) -> Node:
    if node.op == "cast" and node.dtype == "float32" and node.args[0].dtype == dtype in HALVES:
        return node.args[0]
    if node.op == "cast" and node.dtype == "int64" and node.args[0].dtype not in FLOATS:
        return cast(node.args[0], dtype)
    return node if node.dtype == dtype else Node("cast", dtype, (node,))


def operation(op: str, *args: Node) -> Node:
    """Positions stay linear where they can, since the tile compiler reasons about those."""
    if all(arg.op == "index" for arg in args):
        a, b = args[0].address, args[-1].address
        if op in ("add", "sub", "neg"):
            return index(a + b if op == "add" else a + b * -1 if op == "sub" else a * -1)
        if op == "mul" and not (a.dims and b.dims):
            return index(a * b.offset if a.dims else b * a.offset)
        if op in COMPARISONS and not (gap := a + b * -1).dims and not is_dynamic(gap.offset):
            return Node("const", "bool", data=getattr(operator, op)(gap.offset, 0))
    elif op in COMPARISONS and args[0].dtype == "int64" and all(map(_is_narrow, args)):
        args = tuple(cast(arg, "int32") for arg in args)  # which the vector unit can compare
    if op == "Not" and args[0].op in ("lt", "le") and args[0].args[0].dtype not in FLOATS:
        return operation("le" if args[0].op == "lt" else "lt", *args[0].args[::-1])
    if op in ("And", "Or") and (known := [arg for arg in args if arg.op == "const"]):
        return known[0] if known[0].data == (op == "Or") else args[args[0] is known[0]]
    return Node(op, "bool" if op in COMPARISONS else args[-1].dtype, args)


def _is_narrow(node: Node) -> bool:
    is_small = node.op == "index" and not node.address.dims and abs(node.address.offset) < _MOST_INDEX
    return is_small or (node.op == "cast" and node.args[0].dtype not in FLOATS)


def nodes_of(roots: Iterable[Node]) -> list[Node]:
    """Each node once, after its arguments."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in found:
            for arg in node.args:
                visit(arg)
            found[node] = None

    for root in roots:
        visit(root)
    return list(found)


def rewritten(roots: Sequence[Node], change: Callable[[Node], Node]) -> list[Node]:
    """`change` is given each node, whose arguments have been rewritten."""
    new: dict[Node, Node] = {}
    for node in nodes_of(roots):
        args = tuple(new[arg] for arg in node.args)
        new[node] = change(node if args == node.args else dataclasses.replace(node, args=args))
    return [new[root] for root in roots]


def moved(roots: Sequence[Node], coordinates: Sequence[Affine], shape: Shape) -> list[Node]:
    """The same expressions, where each old coordinate is a position in a new shape."""
    return rewritten(roots, lambda it: dataclasses.replace(it, at=it.at.at(coordinates, shape)) if it.at else it)


def positions_in(roots: Iterable[Node]) -> list[Affine]:
    return [node.at for node in nodes_of(roots) if node.at]


def storages_read(roots: Iterable[Node]) -> list[Storage]:
    found = []
    for node in nodes_of(roots):
        if node.op == "load":
            found.append(node.data.storage)
        elif node.op == "product":
            found += [node.data.a.storage, node.data.b.storage]
    return found


def numbered(roots: Sequence[Node]) -> tuple[dict[Node, int], tuple[Any, ...]]:
    """A number for each node, which equal nodes share; and a key that equal expressions share."""
    numbers: dict[Node, int] = {}
    keys: dict[Any, int] = {}
    for node in nodes_of(roots):
        data = (repr(node.data), is_dynamic(node.data)) if node.op == "const" else node.data
        key = (node.op, node.dtype, tuple(numbers[arg] for arg in node.args), node.at, data)
        numbers[node] = keys.setdefault(key, len(keys))
    return numbers, tuple(keys)
