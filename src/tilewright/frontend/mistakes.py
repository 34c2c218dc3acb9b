"""Python's own errors in a kernel, put in the kernel's terms."""

from __future__ import annotations

import ast
from typing import Any, cast

from tilewright.errors import CompileError, did_you_mean
from tilewright.frontend.scalars import Scalar, describe
from tilewright.frontend.tiles import Tile

_TILES_AS_NUMBERS = "Tiles have no operators. Use a T.tile operation, or index them in a T.Parallel loop."


def python_error(error: Exception) -> CompileError:
    """An error that nothing more exact is known of, in Python's own words."""
    hint = "Python runs this while the kernel is built. Only T.* functions take tiles and run-time numbers."
    classes = (Tile, Scalar, *Scalar.__subclasses__())
    if isinstance(error, TypeError) and any(each.__name__ in str(error) for each in classes):
        return CompileError("Python cannot do this with a tile or a run-time number.", hint=hint)
    return CompileError(f"{type(error).__name__}: {error}", hint=hint)


def no_operator(operator: ast.AST, operands: tuple[Any, ...]) -> CompileError:
    blank, shown = ast.Name(""), cast(Any, operator)
    if isinstance(operator, ast.cmpop):
        symbol = ast.unparse(ast.Compare(blank, [shown], [blank])).strip()
    else:
        symbol = ast.unparse(ast.BinOp(blank, shown, blank) if operands[1:] else ast.UnaryOp(shown, blank)).strip()
    hint = "It works on numbers, and on the elements of tiles."
    if symbol == "@":
        hint = "Multiply tiles with T.gemm(a, b, accumulator)."
    elif symbol.endswith("in"):
        hint = "It looks for a number in a Python list or tuple."
    elif any(isinstance(operand, Tile) for operand in operands):
        hint = _TILES_AS_NUMBERS
    return CompileError(f"`{symbol}` cannot be applied to {' and '.join(map(describe, operands))}.", hint=hint)


def no_attribute(node: ast.Attribute, owner: Any) -> CompileError:
    known = [name for name in dir(owner) if not name.startswith("_")]
    hint = "Check what comes before the dot."
    if isinstance(owner, Tile):
        known, hint = ["dtype", "name", "shape"], "It has `shape`, `dtype` and `name`; operations are T.* functions."
    elif isinstance(owner, Scalar):
        known, hint = ["astype", "dtype", "value"], "It has `astype` and `dtype`; operations are T.* functions."
    message = f"{_subject(node.value, owner)} has no attribute `{node.attr}`."
    return CompileError(message, hint=did_you_mean(node.attr, known).strip() or hint)


def no_item(node: ast.Subscript, owner: Any, at: Any, error: Exception) -> CompileError:
    subject = _subject(node.value, owner)
    if not hasattr(owner, "__getitem__"):
        hint = "Tiles, tensors and Python sequences do. A function is called with round brackets."
        return CompileError(f"{subject} takes no subscript.", hint=hint)
    if not isinstance(owner, (list, tuple, str, range, dict)):
        return python_error(error)
    hint = f"Its length is {len(owner)}, and Python picks the entry while the kernel is built."
    return CompileError(f"{subject} has no entry at {describe(at)}.", hint=hint)


def not_callable(node: ast.expr, value: Any) -> CompileError:
    hint = "Subscripts go in square brackets." if isinstance(value, Tile) else "Is an operator or a comma missing?"
    return CompileError(f"{_subject(node, value)} cannot be called.", hint=hint)


def _subject(node: ast.expr, value: Any) -> str:
    """The user's words for a value and, unless they say it all, what it is."""
    written, described = f"`{ast.unparse(node)}`", describe(value)
    return described[0].upper() + described[1:] if described.endswith(written) else f"{written}, which is {described},"
