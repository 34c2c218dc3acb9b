"""C++ identifiers that stay as close to the user's names as the language and its headers allow."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from tilewright.ir.expr import Var

_RESERVED = frozenset(
    """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const consteval
    constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do double dynamic_cast
    else enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short
    signed sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef
    typeid typename typeof union unsigned using virtual void volatile while xor xor_eq
    assert errno linux unix i386 stdin stdout stderr offsetof major minor math_errhandling printf sqrt half std main
    block_idx block_num g_coreType AscendC Min Max FloorDiv FloorMod BitCast Truncate TruncateUnsigned UnsignedToFloat
    NearestBfloat16 call stream pipe params blocks workspace status soc device_id core_count
    """.split()
)
# The forms of the macros in the C library's headers and the vendor's, such as EOF, M_PIf32 and L_tmpnam.
_MACRO = re.compile(r"[A-Z][A-Z0-9_]{2,}|[A-Z]+_[A-Z0-9_]+([a-z]|f\d+x?)?|[LP]_(tmp|cterm|cuser).*|acl.*")


class Names:
    """One distinct identifier for each thing in a C++ scope."""

    def __init__(self, outer: Names | None = None, taken: Iterable[str] = ()) -> None:
        self._given: dict[Hashable, str] = dict(outer._given) if outer else {}
        self._reserved: frozenset[str] = frozenset(taken) | (outer._reserved if outer else frozenset())
        self._taken = {*self._given.values(), *self._reserved}
        self._released: set[str] = set()
        self._counts: dict[str, int] = {}

    def __contains__(self, thing: Hashable) -> bool:
        return thing in self._given

    def of(self, thing: Hashable, wish: str) -> str:
        if thing not in self._given:
            name = stem = identifier(wish)
            # Buffers are declared ahead of the whole body, so only a variable can have a name that was released in it.
            while name in self._taken or (name in self._released and not isinstance(thing, Var)):
                self._counts[stem] = self._counts.get(stem, 0) + 1
                name = f"{stem.rstrip('_')}_{self._counts[stem]}"
            self._given[thing] = name
            self._taken.add(name)
        return self._given[thing]

    def release(self, thing: Hashable) -> None:
        """Let a later variable have the name of one that has gone out of scope."""
        self._released.add(name := self._given.pop(thing, ""))
        self._taken.discard(name)


def identifier(wish: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", lambda char: f"u{ord(char[0]):04x}" if ord(char[0]) > 127 else "_", wish)
    name = re.sub(r"_+", "_", name).lstrip("_")
    name = name if name[:1].isalpha() else f"v{name}"
    could_be_macro = _MACRO.fullmatch(name) and not name.endswith("_")
    return f"{name}_" if could_be_macro or name in _RESERVED or name.endswith("_t") else name


def comment(text: str) -> str:
    """Text that stays within a `//` comment."""
    return "".join(char if char.isprintable() and char != "\\" else " " for char in text).replace("<<<", "<< <").strip()


def string_literal(text: str) -> str:
    escapes = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\", "?": "\\?"}
    plain = (escapes.get(chr(b), chr(b) if 32 <= b < 127 and chr(b) != "<" else f"\\{b:03o}") for b in text.encode())
    return f'"{"".join(plain)}"'
