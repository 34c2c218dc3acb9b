"""C++ as a list of words, with its brackets paired."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tilewright.simulator.toolchain import INCLUDE

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|(?P<directive>\#(?:\\\n|[^\n])*)|(?P<word>R"(\w*)\(.*?\)\3"|"(?:\\.|[^"\\\n])*\""""
    r"""|\.?\d(?:[eEpP][+-]|[\w.]|'\w)*|'(?:\\.|[^'\\\n])+'|\w+|<<=|>>=|\+\+|--|&&|\|\||<<|>>|->|::|[-+*/%&|^<>=!]=|\S)""",
    re.DOTALL,
)
_LINE_MARKER = re.compile(r'^# \d+ "(.*)"(.*)$', re.MULTILINE)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_NOT_IN_TEMPLATE_ARGUMENTS = frozenset((";", "{", "}", ")", "]", "&&", "||", "?", ""))


def is_name(word: str) -> bool:
    return word.isidentifier()


def _authors_parts(source: str) -> Iterator[tuple[int, int]]:
    """Preprocessed text also holds the system's headers and ours."""
    start, wanted = 0, True
    for marker in _LINE_MARKER.finditer(source):
        if wanted:
            yield start, marker.start()
        start, wanted = marker.end(), "3" not in marker[2] and not marker[1].startswith(str(INCLUDE))
    if wanted:
        yield start, len(source)


class Tokens:
    """`words` ends in empty ones. `before` has the position at which a statement can be put before each word."""

    def __init__(self, source: str) -> None:
        self.words: list[str] = []
        self.before: list[int] = []
        self._closing: dict[int, int] = {}
        opened: list[int] = []
        last_end, after_pragma = 0, False
        for match in (match for part in _authors_parts(source) for match in _TOKEN.finditer(source, *part)):
            if not (word := match["word"]):
                after_pragma |= "pragma" in (match["directive"] or "")  # which must stay next to its loop
                continue
            if word in _CLOSERS:
                opened.append(len(self.words))
            elif opened and word == _CLOSERS[self.words[opened[-1]]]:
                self._closing[opened.pop()] = len(self.words)
            self.words.append(word)
            self.before.append(last_end if after_pragma else match.start())
            last_end, after_pragma = match.end(), False
        self.count = len(self.words)
        self.words += [""] * 4

    def closing(self, at: int) -> int:
        """The bracket that closes the one at `at`. Any other word closes itself."""
        return self._closing.get(at, at)

    def find(self, wanted: tuple[str, ...], at: int, end: int) -> int:
        """The first of those words outside brackets, or `end`."""
        while at < end and self.words[at] not in wanted:
            at = self.closing(at) + 1
        return min(at, end)

    def after_template_arguments(self, at: int) -> int:
        """The word after `<...>`, or `at` if no such list starts there."""
        depth, now = 0, at
        while self.words[at] == "<" and (word := self.words[now]) not in _NOT_IN_TEMPLATE_ARGUMENTS:
            depth += {"<": 1, ">": -1, ">>": -2}.get(word, 0)
            now = self.closing(now) + 1
            if depth <= 0:
                return now
        return at

    def parameters(self, at: int, end: int) -> Iterator[tuple[str, list[str]]]:
        """The name of each declaration in a list, with the words of its type."""
        while at < end:
            start = at
            while at < end and self.words[at] != ",":
                at = max(self.after_template_arguments(at), self.closing(at) + 1)
            words = self.words[start : self.find(("=", "["), start, min(at, end))]
            if len(words) > 1 and is_name(words[-1]):
                yield words[-1], words[:-1]
            at += 1
