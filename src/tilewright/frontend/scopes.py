"""Names, which follow Python: an assignment lasts until the next one, whichever block it stands in.

A run-time block is built once, however often it runs. So a number that a branch assigns is merged into a variable,
and a name that would carry a value out of a loop, or into its next iteration, is refused.
"""

from __future__ import annotations

import builtins
import contextlib
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Literal

from tilewright.errors import CompileError, Span, did_you_mean
from tilewright.frontend.builder import Builder
from tilewright.frontend.python_state import Watch
from tilewright.frontend.scalars import Scalar, Variable, is_number
from tilewright.frontend.source import closure_of


@dataclass(frozen=True, slots=True)
class _Lost:
    """The value of a name that was set in a run-time block, once that block has ended."""

    was_number: bool


@dataclass(slots=True)
class _Binding:
    value: Any
    span: Span | None
    serial: int  # counts the bindings of its name
    depth: int  # how many run-time blocks were open
    is_target: bool  # of a `for` or a `with`
    falls_through: bool = False  # some path through its branch keeps the earlier value
    has_left_block: bool = False
    is_used_in_block: bool = False
    is_used_after_block: bool = False


@dataclass(slots=True)
class NameBlock:
    bindings: dict[str, _Binding] = field(default_factory=dict)
    read_from_outside: set[str] = field(default_factory=set)


class Scopes:
    """A function's own names, in front of those that Python has around it."""

    def __init__(self, function: FunctionType, builder: Builder, defining_locals: Mapping[str, Any] = {}) -> None:
        """`defining_locals` has the names that only annotations use, which the closure lacks."""
        self._outside = ChainMap(closure_of(function), dict(defining_locals), function.__globals__, vars(builtins))
        self._builder = builder
        self._blocks = [NameBlock()]
        self._counts: Counter[str] = Counter()
        self.local_names: frozenset[str] = frozenset()  # as in Python, these never mean a global

    def bind(self, name: str, value: Any, span: Span | None, *, is_target: bool = False) -> None:
        self._counts[name] += 1
        depth = len(self._builder.watches)
        self._blocks[-1].bindings[name] = _Binding(value, span, self._counts[name], depth, is_target)

    def peek(self, name: str) -> Any:
        """The function's own value for a name, if it has one. This does not count as reading it."""
        binding = self._find(name)
        return binding.value if binding else None

    def read(self, name: str) -> Any:
        binding = self._use(name)
        if binding and isinstance(binding.value, _Lost):
            raise _ended(name, binding)
        value = binding.value if binding else self._global(name)
        if len(self._builder.watches) > (binding.depth if binding else 0):
            self._builder.watches[-1].add(name, value)
        return value

    def visible(self) -> dict[str, Any]:
        own = {name: binding.value for block in self._blocks for name, binding in block.bindings.items()}
        return {name: value for name, value in {**self._outside, **own}.items() if not isinstance(value, _Lost)}

    @contextlib.contextmanager
    def inline(self) -> Iterator[None]:
        """A block that runs just as it is built, whose names therefore live on."""
        self._blocks.append(block := NameBlock())
        yield
        self._blocks.pop()
        for name, binding in block.bindings.items():
            self._export(name, binding, binding.value)

    @contextlib.contextmanager
    def run_time(self, kind: Literal["loop", "branch"]) -> Iterator[NameBlock]:
        """A block that may run any number of times. Afterwards, pass it to `end_loop` or `join`."""
        self._blocks.append(block := NameBlock())
        store_modes = self._builder.store_modes
        with self._builder.setting("watches", [*self._builder.watches, watch := Watch(kind)]):
            yield block
        self._blocks.pop()
        watch.check(at_end=True)
        if kind == "branch":
            self._builder.store_modes |= store_modes
        elif self._builder.store_modes != store_modes:
            hint = "Pair it with T.set_atomic_none in the same block, or use T.atomic_add."
            raise CompileError(f"T.set_atomic cannot be left changed at the end of a run-time {kind}.", hint=hint)

    def end_loop(self, body: NameBlock) -> None:
        for name, binding in body.bindings.items():
            before = self._find(name)
            if before and self._counts[name] == before.serial + 1 and _is_same(before.value, binding.value):
                continue
            if before and binding.is_target and self._builder.dialect.shadows_names:
                continue
            is_private = binding.is_used_in_block and not binding.is_used_after_block
            dialect, was_tensor = self._builder.dialect, before and getattr(before.value, "noun", None) == "tensor"
            may_hide = dialect.shadows_names or (
                dialect.hides_tensors and was_tensor and _lost(binding.value).was_number
            )
            if name in body.read_from_outside and not (is_private and may_hide):
                message = f"`{name}` would carry a value from one iteration of a run-time loop to the next."
                raise CompileError(message, binding.span, _way_out(name, binding.value, "loop"))
            self._export(name, binding, _lost(binding.value))

    def join(self, then: NameBlock, otherwise: NameBlock, merge: Callable[[str, Any, Any], Any] | None = None) -> None:
        """End a branch. `merge` gives a name's number from those that it has at the ends of the two arms."""
        for name, binding in {**otherwise.bindings, **then.bindings}.items():
            ends = [arm.bindings.get(name) or self._find(name) for arm in (then, otherwise)]
            a, b = (end.value if end else _Lost(True) for end in ends)
            value = a if _is_same(a, b) else _lost(binding.value)
            if merge and isinstance(value, _Lost) and all(is_number(x) and not isinstance(x, Variable) for x in (a, b)):
                value = merged if (merged := merge(name, a, b)) is not None else value
            sources = (arm.bindings.get(name) for arm in (then, otherwise))
            binding.falls_through = any(source is None or source.falls_through for source in sources)
            self._export(name, binding, value)

    def _export(self, name: str, binding: _Binding, value: Any) -> None:
        binding.value, binding.has_left_block, binding.is_target = value, True, False
        if earlier := self._blocks[-1].bindings.get(name):
            binding.falls_through &= earlier.falls_through
        binding.depth = min(binding.depth, len(self._builder.watches))
        self._blocks[-1].bindings[name] = binding

    def _find(self, name: str) -> _Binding | None:
        return next((block.bindings[name] for block in reversed(self._blocks) if name in block.bindings), None)

    def _use(self, name: str) -> _Binding | None:
        for block in reversed(self._blocks):
            if binding := block.bindings.get(name):
                binding.is_used_after_block |= binding.has_left_block
                binding.is_used_in_block |= not binding.has_left_block
                if not binding.falls_through:
                    break
            block.read_from_outside.add(name)
        return self._find(name)

    def _global(self, name: str) -> Any:
        if name in self.local_names and not (self._builder.dialect.shadows_names and name in self._outside):
            hint = "A name that the function assigns anywhere is its own. Set it first, or use another name for one."
            raise CompileError(f"`{name}` is read before it is set.", hint=hint)
        if name in self._outside:
            return self._outside[name]
        known = [each for each in self.visible() if not each.startswith("_")]
        own = [each for each in known if each not in vars(builtins)]
        hint = (did_you_mean(name, own) or did_you_mean(name, known, likeness=0.8)).strip()
        raise CompileError(f"`{name}` is not defined.", hint=hint or "Set it before this line, or make it a parameter.")


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a is b or (a.is_pure and b.is_pure and a.expr is b.expr)
    return a is b or (type(a) is type(b) and isinstance(a, (int, float, str)) and repr(a) == repr(b))


def _lost(value: Any) -> _Lost:
    return value if isinstance(value, _Lost) else _Lost(is_number(value))


def _ended(name: str, binding: _Binding) -> CompileError:
    where = f" at line {binding.span.line}," if binding.span else ""
    return CompileError(
        f"`{name}` was set{where} in a block that has ended.", hint=_way_out(name, binding.value, "block")
    )


def _way_out(name: str, value: Any, block: str) -> str:
    if _lost(value).was_number:
        return f"Declare it before the {block} with `{name} = T.alloc_var(dtype)`, or use another name inside."
    return f"Set it once, before the {block}, or use another name inside."
