"""Reading a function's statements, and finding the work to charge before each."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from tilewright.simulator.scalar_work.expressions import ASSIGNMENTS, ExpressionReader, Function, Known
from tilewright.simulator.scalar_work.tokens import Tokens, is_name
from tilewright.simulator.scalar_work.values import Value, Work

_CHANGES = frozenset((*ASSIGNMENTS, "++", "--"))
_ONLY_DECLARE = ("constexpr", "static", "static_assert", "using", "typedef", "struct", "class", "union", "enum", "asm")


@dataclass(slots=True)
class Place:
    """Where a statement starts. Unless it is `in_braces`, it is the whole body of a branch or a loop."""

    position: int
    in_braces: bool
    work: Work = field(default_factory=Work)


class StatementReader(ExpressionReader):
    def __init__(self, tokens: Tokens, known: Known) -> None:
        super().__init__(tokens, known)
        self.places: list[Place] = []

    def read_function(self, function: Function) -> None:
        self.variables = self.variables.new_child()
        for name, kind in function.parameters:
            self.variables[name] = self.typed(Value(), kind)
        self._block(function.body)

    def read_lambda(self, function: Function) -> None:
        reader = StatementReader(self.tokens, self.known)
        reader.variables.update({name: Value(natural=v.natural, wide=v.wide) for name, v in self.variables.items()})
        reader.read_function(function)
        self.places += reader.places

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self.variables = self.variables.new_child()
        yield
        self.variables = self.variables.parents

    def _block(self, at: int) -> int:
        end = self.tokens.closing(at)
        at += 1
        with self._scope():
            while at < end:
                at = self._statement(at, end, self._place(at, in_braces=True))
        return end + 1

    def _place(self, at: int, in_braces: bool) -> Place:
        self.places.append(place := Place(self.tokens.before[at], in_braces))
        self.arithmetic.work = place.work
        return place

    def _body(self, at: int, end: int) -> int:
        return self._statement(at, end, self._place(at, in_braces=False)) if at < end else end

    def _statement(self, at: int, end: int, place: Place) -> int:
        """Gives where the next one starts."""
        tokens, words = self.tokens, self.tokens.words
        while words[at] == "[" or (words[at] == "__attribute__" and (at := at + 1)):
            at = tokens.closing(at) + 1
        word = words[at]
        if word == "{":
            return self._block(at)
        if word in ("if", "switch"):
            return self._branches(at, end)
        if word in ("for", "while", "do"):
            return self._loop(at, end, place)
        if word == "else":  # of a branch that a macro hid
            return self._body(at + 1, end)
        if word == "case" or (is_name(word) and words[at + 1] == ":"):
            return tokens.find((":",), at, end) + 1
        if is_name(word) and words[at + 1] == "{" and word != "return":  # such as a scope for the Vector unit
            return tokens.closing(at + 1) + 1
        stop = tokens.find((";",), at, end)
        if word == "return":
            self.read(at + 1, stop)
        elif word not in _ONLY_DECLARE and words[at + 1] != "constexpr":
            self.read_simple_statement(at, stop)
        return stop + 1

    def _branches(self, at: int, end: int) -> int:
        tokens, start = self.tokens, at
        while True:
            is_constant = tokens.words[at + 1] == "constexpr"
            opening = at + 1 + is_constant
            closing = tokens.closing(opening)
            if not is_constant:
                self.arithmetic.branch(self.value(opening + 1, closing))
            with self._path():
                at = self._body(closing + 1, end)
            if at >= end or tokens.words[at] != "else" or tokens.words[start] != "if":
                break
            if tokens.words[at + 1] != "if":
                with self._path():
                    at = self._body(at + 1, end)
                break
            at += 1
            self._place(at, in_braces=False)
        self._forget(start, at)
        return at

    @contextlib.contextmanager
    def _path(self) -> Iterator[None]:
        """What one branch assigns, the next does not see."""
        before = [dict(scope) for scope in self.variables.maps]
        with self.arithmetic.inside():
            yield
        for scope, saved in zip(self.variables.maps, before, strict=True):
            scope.update(saved)

    def _loop(self, at: int, end: int, place: Place) -> int:
        tokens, word = self.tokens, self.tokens.words[at]
        body = at + 1 if word == "do" else tokens.closing(at + 1) + 1
        after = self._end_of(body, end)
        opening = after + 1 if word == "do" else at + 1
        test, closing = opening + 1, tokens.closing(opening)
        with self._scope():
            if word == "for" and (first := tokens.find((";",), test, closing)) < closing:
                self.read_simple_statement(test, first)
                test = first + 1
            step = tokens.find((";",), test, closing)
            with self.arithmetic.inside(loop_after=place.work):
                self._forget(test if word != "do" else at, max(after, closing))
                each = self._place(body, in_braces=False) if body < end else place
                self.arithmetic.branch(self.value(test, step))
                after = self._statement(body, end, each)
                self.arithmetic.work = each.work
                self.read(step + 1, closing)
        self._forget(at, after)
        return max(after, tokens.find((";",), after, end) + 1) if word == "do" else after

    def _end_of(self, at: int, end: int) -> int:
        """Where the statement ends, without reading it."""
        tokens, words = self.tokens, self.tokens.words
        while words[at] in ("if", "constexpr", "for", "while", "switch", "("):
            at = tokens.closing(at) + 1
        at = tokens.closing(at) + 1 if words[at] == "{" else tokens.find((";",), at, end) + 1
        return self._end_of(at + 1, end) if at < end and words[at] == "else" else min(at, end)

    def _forget(self, start: int, end: int) -> None:
        """Gives a new value to each variable that those words change. One that only grows stays natural."""
        words, changed = self.tokens.words, dict[str, bool]()
        for at in range(start, min(end, self.tokens.count)):
            if words[at] not in _CHANGES:
                continue
            is_prefix = words[at] in ("++", "--") and is_name(words[at + 1])
            named = at + 1 if is_prefix else at - 1
            name, lead = words[named], words[named - 1]
            declares = words[at] == "=" and ((is_name(lead) and lead not in ("else", "do")) or lead in (">", "&", "*"))
            if is_name(name) and not declares:
                name = f".{name}" if lead in (".", "->") and words[named - 2] != "this" else name
                changed[name] = changed.get(name, True) and words[at] == "++"
        for name, grows in changed.items():
            before = self.named(name)
            value = self.arithmetic.unknown(before if grows else None)
            value.wide |= before.wide
            self.assign(name, self.typed(value, self.known.types.get(name.lstrip("."), ())))
