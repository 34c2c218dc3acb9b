"""Finding a file's device functions, its constants, and the formulas that a compiler would write out where called."""

from __future__ import annotations

from tilewright.simulator.scalar_work.expressions import ExpressionReader, Function, Known
from tilewright.simulator.scalar_work.tokens import Tokens, is_name
from tilewright.simulator.scalar_work.values import Value, constant

_DEVICE = frozenset(("__aicore__", "__host_aicore__", "__global__", "aicore"))
_ON_THE_VECTOR_UNIT = frozenset(("__simd_vf__", "__simd_callee__", "__simt_vf__", "__simt_callee__"))
_ATTRIBUTES = ("__attribute__", "__mix__", "__schedmode__", "decltype")
_INTEGERS = frozenset(("size_t", "int", *(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64))))
# The API's own arithmetic.
_LIBRARY = Tokens("""
constexpr T min(T a, T b) { return a < b ? a : b; }
constexpr T max(T a, T b) { return a < b ? b : a; }
constexpr T CeilDivision(T a, T b) { return (a + (b - 1)) / b; }
constexpr T DivCeil(uint32_t a, uint32_t b) { return CeilDivision(a, b); }
constexpr T Ceil(uint32_t a, uint32_t b) { return CeilDivision(a, b); }
constexpr T AlignUp(uint32_t a, uint32_t b) { return CeilDivision(a, b) * b; }
""")


def definitions_in(tokens: Tokens) -> tuple[Known, list[Function]]:
    """The functions are those whose statements are to be charged. A formula is charged to its callers."""
    known = Known()
    _read_definitions(_LIBRARY, known)
    return known, _read_definitions(tokens, known)


def _read_definitions(tokens: Tokens, known: Known) -> list[Function]:
    words, functions, start, seen = tokens.words, [], 0, 0
    for at, word in enumerate(words):
        if word in (";", "{", "}"):
            start = at + 1
        elif word in _INTEGERS and is_name(words[at + 1]):
            kind = known.types.setdefault(words[at + 1], [word])
            kind[:] = kind if kind == [word] else ()
        elif word == "template":
            for name, _ in tokens.parameters(at + 2, tokens.after_template_arguments(at + 1) - 1):
                known.constants[name] = constant()
        elif word == "constexpr" and words[at - 1] != "if":
            _read_constant(tokens, at, known)
        if at >= seen and (word in _DEVICE or word == "constexpr") and (found := _function_from(tokens, at + 1)):
            name, head, function = found
            seen, qualifiers = tokens.closing(function.body), set(words[start:head])
            if _is_formula(function, known):
                known.formulas[name, len(function.parameters)] = function
            elif qualifiers.isdisjoint({"constexpr", *_ON_THE_VECTOR_UNIT}):
                functions.append(function)
    return functions


def _read_constant(tokens: Tokens, at: int, known: Known) -> None:
    end = tokens.find((";",), at, tokens.count)
    if (equals := tokens.find(("=", "{", "("), at, end)) == end or tokens.words[equals] != "=":
        return
    while equals < end:
        name, after = tokens.words[equals - 1], tokens.find((",",), equals, end)
        number = ExpressionReader(tokens, known).value(equals + 1, after).number
        earlier = known.constants.get(name)
        known.constants[name] = constant(number if not earlier or earlier.number == number else None)
        equals = tokens.find(("=",), after, end)


def _function_from(tokens: Tokens, at: int) -> tuple[str, int, Function] | None:
    """Its name, where its parameters start, and the function; or None if no definition follows."""
    words = tokens.words
    while words[at := tokens.find(("(", ";", "{", "="), at, tokens.count)] in ("(", "="):
        if words[at - 1] not in (*_ATTRIBUTES, "operator"):
            break
        at = tokens.closing(at) + 1
    if words[at] != "(" or not words[at + 1 : at + 2] or words[at - 1] in ("constexpr", "if"):
        return None
    body = tokens.find(("{", ";", ":"), at, tokens.count)
    while words[body] in (":", ","):  # a constructor's list, whose items may be in braces
        body = tokens.closing(tokens.find(("(", "{"), body, tokens.count)) + 1
    if words[body] != "{" or tokens.closing(body) == body:
        return None
    return words[at - 1], at, Function(tokens, tuple(tokens.parameters(at + 1, tokens.closing(at))), body)


def _is_formula(function: Function, known: Known) -> bool:
    tokens, at, end = function.tokens, function.body + 1, function.tokens.closing(function.body)
    while tokens.words[at] == "static_assert":
        at = tokens.find((";",), at, end) + 1
    if tokens.words[at] != "return" or tokens.find((";",), at, end) != end - 1:
        return False
    reader = ExpressionReader(tokens, known)
    reader.read_formula(function, [Value() for _ in function.parameters])
    return reader.is_closed
