"""The timing constants, and a few of the published times that they have to explain."""

import csv
import re
from pathlib import Path

import pytest

from tilewright import simulator
from tilewright.chips import get_chip
from tilewright.chips.timing import TABLE


@pytest.mark.parametrize("chip", ["A2", "950"])
def test_every_constant_that_the_core_reads_is_given(chip):
    native = Path(simulator.__file__).parent / "native"
    header = (native / "timing.h").read_text()
    given = {word.partition("=")[0] for word in simulator.Timer(get_chip(chip)).settings.split()}
    read = set(re.findall(r"\bX\((\w+)\)", header))
    of_registers = re.findall(r"\bX\((\w+)\)", (native / "register_trace.h").read_text())
    only_950 = {"ub_to_l1_rate", *(f"register_{name}" for name in of_registers)}
    assert given == (read | only_950 if chip == "950" else read - only_950)


def test_every_constant_has_a_source_or_is_marked():
    with TABLE.open(newline="") as table:
        for row in csv.DictReader(table):
            assert row["basis"] in ("fitted", "assumed") or (
                row["basis"] in ("documented", "measured") and row["source"]
            )


@pytest.mark.parametrize(
    "name", ["copy-l1-2201-s3", "add-2201-c5", "matmulgelu-2201-gm", "attention-pto-2201-s4096", "matmulgelu-3510-ub"]
)
def test_a_published_time_is_met(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks" / "timing")
    from rows import published

    (row,) = (row for arch in (2201, 3510) for row in published(arch) if row.id == name)
    assert row.model()[0] == pytest.approx(row.measured_us, rel=0.1)
