"""Counting the scalar unit's arithmetic, which the host would otherwise do unseen.

The count is taken from the text of the device functions, so it is the same for any author, host and C++ compiler. Each
statement that computes gets a call before it that tells the timer how much:

    a[k % 2 * 512]  ...    ->    ::tw::spend(3, 0); a[k % 2 * 512] ...

`values.py` has the rule. `expressions.py` and `statements.py` read as much C++ as it needs. They take any text: what
they do not understand costs nothing, and they add text only where a statement starts.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.simulator.scalar_work.definitions import definitions_in
from tilewright.simulator.scalar_work.statements import StatementReader
from tilewright.simulator.scalar_work.tokens import Tokens


def charges(source: str) -> Iterator[tuple[int, str]]:
    """The text to insert at each position of the source."""
    tokens = Tokens(source)
    known, functions = definitions_in(tokens)
    for function in functions:
        reader = StatementReader(tokens, known)
        reader.read_function(function)
        for place in reader.places:
            if place.work.operations or place.work.divisions:
                call = f"::tw::spend({place.work.operations}, {place.work.divisions})"
                yield place.position, f" {call}; " if place.in_braces else f" if ({call}, false) {{}} else "
