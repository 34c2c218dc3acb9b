"""Compare the timing model with the published times, and with --write put the result into README.md, beside this file.

    python benchmarks/timing/validate.py ARCH [--write]

Takes about a minute. The exit code is 1 if the median error passes 10%, or more than one row in ten is out by 25%.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys

from rows import HERE, Row, published

README = HERE / "README.md"
_GAIN = 1.1  # the steps of a ladder that gained more than this on the card must gain in the model
_SIDE, _MARGIN = 420, 56
_COLOURS = {"fit": "#2f7ed8", "validate": "#e8702a"}
_USES = {"fit": "fitted on", "validate": "left out"}

Results = list[tuple[Row, float]]


def error(row: Row, modelled: float) -> float:
    return modelled / row.measured_us - 1


def sizes(results: Results) -> list[float]:
    return [abs(error(*result)) for result in results]


def steps(results: Results) -> list[tuple[Row, str, float, float]]:
    """Each row with one that it improves on, and the gain on the card and in the model."""
    by_id = {row.id: (row.measured_us, modelled) for row, modelled in results}
    found = [
        (row, before, by_id[before][0] / row.measured_us, by_id[before][1] / modelled)
        for row, modelled in results
        for before in row.improves_on
    ]
    return [step for step in found if step[2] > _GAIN]


def table(head: str, lines: list[str]) -> str:
    return "\n".join([f"| {head} |", "|" + "---|" * (head.count("|") + 1), *(f"| {line} |" for line in lines)])


def totals(results: Results) -> str:
    groups = {"**All**": results}
    groups |= {f"**All {words}**": [r for r in results if r[0].use == use] for use, words in _USES.items()}
    for row, modelled in results:
        groups.setdefault(f"{row.family} ({_USES[row.use]})", []).append((row, modelled))
    lines = []
    for title, group in groups.items():
        errors = sizes(group)
        gains = [gain > 1.01 for row, _, _, gain in steps(results) if row.id in {own.id for own, _ in group}]
        lines.append(
            f"{title} | {len(group)} | {statistics.median(errors):.1%} | {sum(size <= 0.25 for size in errors)} | "
            f"{max(errors):.1%} | {f'{sum(gains)} of {len(gains)}' if gains else ''}"
        )
    return table("Rows | Count | Median error | Within 25% | Worst | Ladder steps that gain", lines)


def details(results: Results) -> str:
    rows = [
        f"`{row.id}` | {_USES[row.use]} | {row.measured_us:,.1f} | {modelled:,.1f} | "
        + (f"**{error(row, modelled):+.1%}**" if abs(error(row, modelled)) > 0.25 else f"{error(row, modelled):+.1%}")
        for row, modelled in results
    ]
    ladders = [f"`{before}` | `{row.id}` | {card:.2f} | {model:.2f}" for row, before, card, model in steps(results)]
    return "\n\n".join(
        [
            table("Row | Use | Measured, us | Modelled, us | Error", rows),
            table("From | To | Gain on the card | Gain in the model", ladders),
        ]
    )


def plot(results: Results) -> str:
    """Modelled against measured, and beside it the error, with the band of 25% in both."""
    times = [time for row, modelled in results for time in (row.measured_us, modelled)]
    low, high = math.floor(math.log10(min(times))), math.ceil(math.log10(max(times)))
    reach = math.ceil(max(*sizes(results), 0.3) * 10) / 10
    right = _SIDE + _MARGIN

    def along(time: float) -> float:
        return (math.log10(time) - low) / (high - low) * _SIDE

    def up(share: float) -> float:
        return _SIDE / 2 * (1 - share / reach)

    def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#444") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    over, under = along(1.25 * 10**low), along(0.75 * 10**low)
    parts = [
        f'<path d="M0 {_SIDE - over:.1f}L{_SIDE - over:.1f} 0H{_SIDE}V{-under:.1f}L{-under:.1f} {_SIDE}H0z" '
        'fill="#e6f0e6"/>',
        f'<rect x="{right}" y="{up(0.25):.1f}" width="{_SIDE}" height="{up(-0.25) - up(0.25):.1f}" fill="#e6f0e6"/>',
        f'<path d="M0 {_SIDE}L{_SIDE} 0M{right} {up(0)}h{_SIDE}M0 0V{_SIDE}H{_SIDE}M{right} 0V{_SIDE}h{_SIDE}" '
        'fill="none" stroke="#999"/>',
        text(0, -12, "Modelled, us", "start"),
        text(right, -12, "Error of the model; the band is 25%", "start"),
    ]
    for power in range(low, high + 1):
        parts += [text(left + along(10**power), _SIDE + 16, f"1e{power}") for left in (0, right)]
        parts.append(text(-6, _SIDE - along(10**power) + 4, f"1e{power}", "end"))
    parts += [text(left + _SIDE / 2, _SIDE + 36, "Measured on a card, us") for left in (0, right)]
    parts += [text(right - 6, up(share) + 4, f"{share:+.0%}", "end") for share in (-0.25, -0.1, 0, 0.1, 0.25)]
    parts += [text(14, 20 + 18 * n, f"&#9679; {_USES[use]}", "start", _COLOURS[use]) for n, use in enumerate(_USES)]
    for row, modelled in results:
        x = along(row.measured_us)
        parts += [
            f'<circle cx="{cx:.1f}" cy="{cy:.1f}" r="3.5" fill="{_COLOURS[row.use]}" opacity=".75"/>'
            for cx, cy in ((x, _SIDE - along(modelled)), (right + x, up(error(row, modelled))))
        ]
    frame = f'x="{-_MARGIN}" y="-32" width="{2 * right + 24}" height="{_SIDE + 80}"'
    box = f"{-_MARGIN} -32 {2 * right + 24} {_SIDE + 80}"
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}"'
    return "\n".join(
        [f'{head} font-family="sans-serif" font-size="13">', f'<rect {frame} fill="#fff"/>', *parts, "</svg>\n"]
    )


def write(arch: int, results: Results) -> None:
    (HERE / f"errors-{arch}.svg").write_text(plot(results))
    for part, words in (("totals", totals(results)), ("rows", details(results))):
        write_part(f"validate.py {arch} {part}", words)


def write_part(name: str, words: str) -> None:
    before, rest = README.read_text().split(opening := f"<!-- {name} -->\n")
    README.write_text(f"{before}{opening}{words}\n{rest[rest.index('<!-- end -->') :]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("arch", type=int)
    parser.add_argument("--write", action="store_true", help="update the tables and the plot beside this file")
    options = parser.parse_args()
    found = [(row, row.model()[0]) for row in published(options.arch)]
    if not found:
        parser.error(f"there are no published rows for architecture {options.arch}")
    print(details(found), totals(found), sep="\n\n")
    if options.write:
        write(options.arch, found)
    sys.exit(statistics.median(sizes(found)) > 0.1 or sum(size > 0.25 for size in sizes(found)) > len(found) / 10)
