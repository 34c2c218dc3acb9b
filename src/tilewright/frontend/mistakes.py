"""Python's own errors in a kernel, put in the kernel's terms."""

from __future__ import annotations

import ast
import re
from typing import Any

from tilewright.errors import CompileError, did_you_mean
from tilewright.frontend.scalars import Scalar, describe
from tilewright.frontend.tiles import Tile

_NOUNS = {
    "Tile": "a tile",
    **dict.fromkeys(("Scalar", "Element", "Variable"), "a run-time number"),
    "ScalarType": "a dtype",
    "TensorType": "a T.Tensor annotation",
    "Loop": "a loop",
    "Construct": "a `with` construct",
    "Verbatim": "a T.meta_var",
    "NoneType": "None",
}
_CLASS = re.compile(rf"(?:object of type |type |an? )?['\"]?\b({'|'.join(_NOUNS)})\b['\"]?(?: object)?")
_AT_BUILD_TIME = "Python runs this while the kernel is built."
_TILES_AS_NUMBERS = "Tiles have no operators. Use a T.tile operation, or index them in a T.Parallel loop."


def python_error(error: Exception) -> CompileError:
    """An error that nothing more exact is known of."""
    text, of_ours = str(error), 0
    if isinstance(error, (TypeError, AttributeError)):  # Python words these by the names of classes
        text, of_ours = _CLASS.subn(lambda match: _NOUNS[match[1]], text)
        text = (
            re.sub(r"'(\w+)' object", r"a value of type \1", text)
            .replace("operand type(s)", "operands")
            .replace("operand type", "operand")
        )
        text = re.sub(r"unhashable type: '(\w+)'", r"a \1 cannot be a key", text)
        text = text.replace("not supported between instances of", "cannot compare")
        text = re.sub(r"doesn't define __(\w+)__ method", r"has no \1()", text)
    hint = f"{_AT_BUILD_TIME} Only T.* functions take tiles and run-time numbers." if of_ours else _AT_BUILD_TIME
    return CompileError(f"{type(error).__name__}: {text}", hint=hint)


def no_operator(operator: ast.AST, operands: tuple[Any, ...]) -> CompileError:
    blank = ast.Name("")
    shown: Any = operator
    symbol = ast.unparse(
        ast.Compare(blank, [shown], [blank])
        if isinstance(operator, ast.cmpop)
        else ast.UnaryOp(shown, blank)
        if isinstance(operator, ast.unaryop)
        else ast.BinOp(blank, shown, blank)
    ).strip()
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
