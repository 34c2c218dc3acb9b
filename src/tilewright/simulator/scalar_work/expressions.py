"""Reading C++ expressions and declarations into values."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.simulator.scalar_work.tokens import Tokens, is_name
from tilewright.simulator.scalar_work.values import Arithmetic, Value, Work, constant

ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_BINDING = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}
_INTEGER = re.compile(r"u?int\d*(_t)?|size_t|unsigned|long|short|bool")
_UNSIGNED = re.compile(r"uint\d+_t|size_t|unsigned|bool")
_WIDE = frozenset(("int64_t", "uint64_t", "size_t", "long"))
_FLOATS = ("float", "half")
_QUALIFIERS = frozenset(
    "const static volatile typename unsigned long __gm__ __ubuf__ __cbuf__ __ca__ __cb__ __cc__ * & &&".split()
)
_SAME_FOR_A_CORE = ("GetBlockIdx", "GetBlockNum", "GetSubBlockIdx", "GetSubBlockNum", "GetTaskRatio")
_AFTER_TEMPLATE = ("(", "{", "::", ")", ",", ";", "?", "&&", "||")
_DEEPEST_CALL = 8


@dataclass(frozen=True, slots=True)
class Function:
    """`body` is the position of its opening brace."""

    tokens: Tokens
    parameters: tuple[tuple[str, list[str]], ...]
    body: int


@dataclass(slots=True)
class Known:
    """What a file declares. `formulas`, by name and number of parameters, return one expression of those alone."""

    constants: dict[str, Value] = field(default_factory=dict)
    types: dict[str, list[str]] = field(default_factory=dict)
    formulas: dict[tuple[str, int], Function] = field(default_factory=dict)


class ExpressionReader:
    """Reads from `at` up to `end`. `is_closed` stays true while it meets only variables, constants and formulas."""

    def __init__(self, tokens: Tokens, known: Known, arithmetic: Arithmetic | None = None, calls: int = 0) -> None:
        self.tokens, self.known, self.arithmetic = tokens, known, arithmetic or Arithmetic()
        self.variables: ChainMap[str, Value] = ChainMap()
        self.is_closed = True
        self._words, self._calls = tokens.words, calls
        self._at = self._end = 0
        self._target = ""  # the variable that the last operand named

    def read(self, at: int, end: int) -> list[Value]:
        """The value of each expression in a list."""
        outer, self._at, self._end = (self._at, self._end), at, end
        values = []
        while self._at < end:
            start = self._at
            values.append(self._assignment())
            self._at = max(self._at + (self._word == ","), start + 1)
        self._at, self._end = outer
        return values

    def value(self, at: int, end: int) -> Value:
        values = self.read(at, end)
        return values[-1] if values else constant()

    def read_simple_statement(self, at: int, end: int) -> None:
        """A declaration or an expression."""
        words, name = self._words, self._declared_name(at, end)
        if name is None:
            self.read(at, end)
            return
        kind = words[at:name]
        while name < end:
            after = name + 1
            outer, self._at, self._end = (self._at, self._end), after + (words[after] == "="), end
            value = self._assignment() if words[after] in ("=", "(", "{") else self.arithmetic.unknown()
            self.variables[words[name]] = self.typed(value, kind)
            name = self.tokens.find((",",), self._at, end) + 1
            self._at, self._end = outer

    def read_formula(self, function: Function, arguments: Sequence[Value]) -> Value:
        for (name, kind), value in zip(function.parameters, arguments, strict=True):
            self.variables[name] = self.typed(value, kind)
        end = self.tokens.closing(function.body)
        return self.value(self.tokens.find(("return",), function.body + 1, end) + 1, end - 1)

    def read_lambda(self, function: Function) -> None:
        """A reader of statements goes into it."""

    def typed(self, value: Value, kind: Sequence[str]) -> Value:
        if "<" in kind or not any(map(_INTEGER.fullmatch, kind)):
            return value
        return self.arithmetic.converted(value, any(map(_UNSIGNED.fullmatch, kind)), not _WIDE.isdisjoint(kind))

    def assign(self, name: str, value: Value) -> None:
        next((scope for scope in self.variables.maps if name in scope), self.variables.maps[-1])[name] = value

    def named(self, name: str) -> Value:
        """A name that the function does not declare is a constant or a member. A member's has a dot after an object."""
        if name not in self.variables:
            if name in self.known.constants or (name.isupper() and name[0] != "."):
                return self.known.constants.get(name) or constant()
            self.is_closed = False
            self.assign(name, self.typed(Value(), self.known.types.get(name.lstrip("."), ())))
        return self.variables[name]

    @property
    def _word(self) -> str:
        return self._words[self._at] if self._at < self._end else ""

    def _take(self) -> str:
        word = self._word
        self._at += 1
        return word

    def _bracketed(self) -> list[Value]:
        start, end = self._at + 1, self.tokens.closing(self._at)
        self._at = end + 1
        return self.read(start, end)

    def _declared_name(self, at: int, end: int) -> int | None:
        words, names = self._words, list[int]()
        while at < end and words[at] not in ("=", "(", "{", "[", ",", ":"):
            if is_name(words[at]) and words[at] not in _QUALIFIERS:
                names += [at] * (words[at - 1] != "::" or not names)
                at = self.tokens.after_template_arguments(at + 1)
            elif words[at] in _QUALIFIERS or words[at] == "::":
                names += [at] * (words[at] in ("unsigned", "long"))
                at += 1
            else:
                return None
        return names[-1] if len(names) > 1 else None

    def _assignment(self) -> Value:
        value = self._operations(1)
        target, arithmetic = self._target, self.arithmetic
        if self._word == "?":
            self._at += 1
            chosen = self._assignment()
            self._at += self._word == ":"
            return arithmetic.select(value, chosen, self._assignment())
        if self._word not in ASSIGNMENTS:
            return value
        symbol = self._take()[:-1]
        given = self._assignment()
        return self._changed(target, arithmetic.binary(symbol, value, given) if symbol else given)

    def _changed(self, target: str, value: Value) -> Value:
        if target:
            self.assign(target, self.typed(value, self.known.types.get(target.lstrip("."), ())))
        return value

    def _operations(self, loosest: int) -> Value:
        value = self._prefixed()
        while (level := _BINDING.get(self._word, 0)) >= loosest:
            value = self.arithmetic.binary(self._take(), value, self._operations(level + 1))
        return value

    def _prefixed(self) -> Value:
        word, arithmetic = self._word, self.arithmetic
        if word in ("-", "!", "~"):
            return arithmetic.unary(self._take(), self._prefixed())
        if word in ("+", "&", "*", "++", "--"):
            self._at += 1
            value = self._prefixed()
            if len(word) == 2:
                return self._changed(self._target, arithmetic.binary(word[0], value, constant(1)))
            return arithmetic.unknown(value) if word == "*" else value
        if word == "(":
            end = self.tokens.closing(self._at)
            kind, after = self._words[self._at + 1 : end], self._words[end + 1]
            is_type = bool(kind) and (kind[-1] in ("*", *_FLOATS) or _INTEGER.fullmatch(kind[-1]))
            if end + 1 < self._end and (is_type or after[:1].isalnum()):
                self._at = end + 1
                return self._cast(self._prefixed(), kind)
        return self._suffixed(self._operand())

    def _cast(self, value: Value, kind: Sequence[str]) -> Value:
        if kind and kind[-1] in _FLOATS:
            return self.arithmetic.unary(kind[-1], value)
        return value if "*" in kind else self.typed(value, kind)

    def _operand(self) -> Value:
        word = self._word
        if word in ("(", "{"):
            values = self._bracketed()
            self._target = ""
            return values[-1] if len(values) == 1 or (values and word == "(") else self._gathered(values)
        self._target = ""
        if word == "[":
            return self._lambda()
        if is_name(word) or word == "::":
            return self._name()
        if word in (",", ":", ""):
            return constant()
        digits = re.fullmatch(r"(0[xX][\da-fA-F]+|[1-9]\d{0,19}|0)[uUlL]*", self._take().replace("'", ""))
        return constant(int(digits[1], 0) if digits else None)

    def _gathered(self, values: Sequence[Value]) -> Value:
        return self.arithmetic.result("{}", tuple(values), Work())

    def _lambda(self) -> Value:
        tokens, after = self.tokens, self.tokens.closing(self._at) + 1
        body = tokens.find(("{",), after, self._end)
        if body < self._end:
            parameters = tokens.parameters(after + 1, tokens.closing(after)) if self._words[after] == "(" else ()
            self.read_lambda(Function(tokens, tuple(parameters), body))
        self._at, self.is_closed = tokens.closing(body) + 1, False
        return self.arithmetic.unknown()

    def _template_arguments(self, name: str) -> list[str]:
        start, after = self._at, self.tokens.after_template_arguments(self._at)
        if name not in self.variables and after <= self._end and self._words[after] in _AFTER_TEMPLATE:
            self._at = after
        return self._words[start + 1 : self._at - 1]

    def _name(self) -> Value:
        scoped = False
        while True:
            self._at += self._word == "::"
            name = self._take()
            template = self._template_arguments(name)
            if self._word != "::":
                break
            scoped = True
        if name in ("sizeof", "alignof", "decltype"):
            self._at = self.tokens.closing(self._at) + 1
            return constant()
        if self._word in ("(", "{"):
            return self._call(name, template, is_braced=self._word == "{")
        if name in ("true", "false"):
            return constant(int(name == "true"))
        if scoped or template:
            return self.known.constants.get(name) or constant()
        self._target = name
        return self.named(name)

    def _call(self, name: str, template: list[str], is_braced: bool = False) -> Value:
        arguments, arithmetic = self._bracketed(), self.arithmetic
        self._target = ""
        if len(arguments) == 1 and (name.endswith("_cast") or name in _FLOATS or _INTEGER.fullmatch(name)):
            return self._cast(arguments[0], template or [name])
        if (formula := self.known.formulas.get((name, len(arguments)))) and self._calls < _DEEPEST_CALL:
            reader = ExpressionReader(formula.tokens, self.known, arithmetic, self._calls + 1)
            return reader.read_formula(formula, [self.typed(argument, template[:1]) for argument in arguments])
        if is_braced or (len(arguments) == 1 and name in self.known.constants):
            return self._gathered(arguments)
        self.is_closed = False
        if name in _SAME_FOR_A_CORE:
            return self.variables.maps[-1].setdefault(f"{name}()", Value(natural=True, wide=True))
        return arithmetic.unknown()

    def _suffixed(self, value: Value) -> Value:
        arithmetic = self.arithmetic
        while True:
            word, target = self._word, self._target
            if word == "[":
                offset = self._gathered(self._bracketed())
                if not offset.constant:
                    arithmetic.result("[]", (value, offset), Work(1))
                value, self._target = value if value.constant and offset.constant else arithmetic.unknown(), ""
            elif word == "(":
                self._bracketed()
                value, self._target, self.is_closed = arithmetic.unknown(), "", False
            elif word in (".", "->"):
                self._at += 1
                self._at += self._word == "template"
                value = self._member(value, target == "this")
            elif word in ("++", "--"):
                self._changed(target, arithmetic.binary(self._take()[0], value, constant(1)))
            else:
                return value

    def _member(self, owner: Value, is_own: bool) -> Value:
        name = self._take()
        template = self._template_arguments(name)
        if self._word == "(":
            return self._call(name, template)
        self._target = name if is_own else f".{name}"
        if owner.constant:
            return owner
        member = self.named(self._target)
        return member if is_own else self.arithmetic.result(".", (owner, member), Work(), member.natural, member.wide)
