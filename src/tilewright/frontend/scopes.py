"""Names. An assignment lasts to the end of its block and shadows any outer one, which is not what Python does."""

from __future__ import annotations

import builtins
import contextlib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright.errors import CompileError, Span, did_you_mean, warn


@dataclass(slots=True)
class _Binding:
    value: Any
    span: Span | None
    shadowed_at: Span | None = None  # Python would see that assignment from here on


@dataclass(slots=True)
class _Block:
    kind: str
    bindings: dict[str, _Binding] = field(default_factory=dict)
    read_from_outside: set[str] = field(default_factory=set)
    assigned: dict[str, Span | None] = field(default_factory=dict)  # here or in a block inside


class Scopes:
    """The kernel's own names, in front of those that Python had when the function was defined."""

    def __init__(self, outside: Mapping[str, Any]) -> None:
        self._outside = ChainMap(outside, vars(builtins))  # type: ignore[arg-type]
        self._blocks = [_Block("function")]
        self._ended: dict[str, _Binding] = {}

    @contextlib.contextmanager
    def block(self, kind: str) -> Iterator[None]:
        """`kind` is "loop", "branch", or "inline" for a branch taken at build time, whose new names live on."""
        self._blocks.append(block := _Block(kind))
        yield
        self._blocks.pop()
        for name, span in block.assigned.items():
            if outer := self._find(name):
                outer.shadowed_at = span
                if kind == "loop" and name in block.read_from_outside:
                    self._warn(name, outer, "the next trip does not see it")
                if name not in self._blocks[-1].bindings:
                    self._blocks[-1].assigned[name] = span
        for name, binding in block.bindings.items():
            if kind == "inline" and not self._find(name) and name not in self._outside:
                self._blocks[-1].bindings[name] = binding
            else:
                self._ended[name] = binding

    def bind(self, name: str, value: Any, span: Span | None, *, assigned: bool = False) -> None:
        self._blocks[-1].bindings[name] = _Binding(value, span)
        if assigned:
            self._blocks[-1].assigned[name] = span

    def peek(self, name: str) -> Any:
        """The kernel's own value for a name, if it has one. This does not count as reading it."""
        binding = self._find(name)
        return binding.value if binding else None

    def read(self, name: str) -> Any:
        for block in reversed(self._blocks):
            if binding := block.bindings.get(name):
                if binding.shadowed_at:
                    self._warn(name, binding, "the code after that block does not see it")
                return binding.value
            block.read_from_outside.add(name)
        if name in self._outside:
            return self._outside[name]
        if (ended := self._ended.get(name)) and ended.span:
            hint = f"Set it before the block; to change it there, declare it with `{name} = T.alloc_var(dtype)`."
            raise CompileError(
                f"`{name}` was set at line {ended.span.line}, in a block that has ended.",
                hint="Allocate it before the block." if hasattr(ended.value, "noun") else hint,
            )
        known = [each for each in self.visible() if not each.startswith("_")]
        own = [each for each in known if each not in vars(builtins)]
        hint = (did_you_mean(name, own) or did_you_mean(name, known, likeness=0.8)).strip()
        raise CompileError(f"`{name}` is not defined.", hint=hint or "Set it before this line, or make it a parameter.")

    def visible(self) -> dict[str, Any]:
        own = {name: binding.value for block in self._blocks for name, binding in block.bindings.items()}
        return {**self._outside, **own}

    def _find(self, name: str) -> _Binding | None:
        return next((block.bindings[name] for block in reversed(self._blocks) if name in block.bindings), None)

    @staticmethod
    def _warn(name: str, outer: _Binding, consequence: str) -> None:
        warn(
            f"This makes a new `{name}` that ends with its block, so unlike in Python {consequence}. "
            f"To change the outer one, declare it with `{name} = T.alloc_var(dtype, init=...)`.",
            outer.shadowed_at,
        )
        outer.shadowed_at = None
