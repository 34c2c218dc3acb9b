"""`tilewright profile`: run a script or a program from `tilewright cc`, and report every launch."""

from __future__ import annotations

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tilewright.chips import Chip
from tilewright.cli import run as script
from tilewright.profile import Profile, models, recording, recordings, reports
from tilewright.profile.launch import TRACE_EVENTS
from tilewright.simulator import Timer
from tilewright.simulator.program import chip_of_program
from tilewright.simulator.timer import L2_STATES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", dest="output", type=Path, metavar="FILE", help="write a report: .html, or .json for Perfetto"
    )
    parser.add_argument("--l2", choices=L2_STATES, default="cold", help="how each launch finds L2 (default: cold)")
    parser.add_argument("--no-data", action="store_true", help="skip a program's arithmetic; its outputs mean nothing")
    script.add_arguments(parser)
    options = "tilewright profile [-o FILE] [--l2 STATE]"
    parser.usage = (
        f"{options} SCRIPT [ARGS]\n       {options} -m MODULE [ARGS]\n       {options} [--no-data] PROGRAM [ARGS]"
    )


def run(arguments: argparse.Namespace) -> int:
    """The exit code is the script's or the program's."""
    try:
        chip = _check(arguments)
    except (ValueError, OSError) as error:
        return _complain(error)
    if chip:
        try:
            code, profiles = _run_program(arguments, chip)
        except (ValueError, OSError) as error:
            return _complain(error)
        return _report(profiles, arguments.output, code)
    with recording(l2=arguments.l2, timelines=bool(arguments.output)) as profiles:
        code, untimed = 1, recordings.active[-1].untimed
        try:
            code = script.run(arguments)
        except SystemExit as leaving:
            if leaving.code:
                raise
            code = 0
        finally:
            is_model = untimed or any(profile.work for profile in profiles)
            code = (
                _report_model(profiles, untimed, arguments.output, code)
                if is_model
                else _report(profiles, arguments.output, code)
            )
    return code


def _check(arguments: argparse.Namespace) -> Chip | None:
    """Finds fault before anything runs. Gives the chip if the file is a program."""
    if arguments.output:
        reports.check_name(arguments.output)
        arguments.output = arguments.output.absolute()  # the script may change directory
        if not arguments.output.parent.is_dir():
            raise ValueError(f"there is no directory {arguments.output.parent}")
    chip = None
    if arguments.module is None:
        if not arguments.script:
            raise ValueError("name a script, or a program from `tilewright cc`")
        if not (file := Path(arguments.script[0])).is_file():
            raise ValueError(f"there is no file {file}")
        chip = chip_of_program(file)
        if not chip and b"\0" in file.read_bytes():
            raise ValueError(f"{file} is neither a Python script nor a program from `tilewright cc`")
    if arguments.no_data and not chip:
        raise ValueError("--no-data is for programs from `tilewright cc`; in a script, call kernel.estimate()")
    return chip


def _run_program(arguments: argparse.Namespace, chip: Chip) -> tuple[int, list[Profile]]:
    program, *words = arguments.script
    timer = Timer(chip, l2=arguments.l2, trace_events=TRACE_EVENTS if arguments.output else 0)
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        log = Path(scratch, "launches")
        log.touch()
        settings = {
            "TILEWRIGHT_TIMER": timer.settings,
            "TILEWRIGHT_TIMER_LOG": str(log),
            "TILEWRIGHT_TIMER_COMPUTES": str(int(not arguments.no_data)),
        }
        code = subprocess.run([os.path.abspath(program), *words], env=os.environ | settings).returncode
        timer.collect(log.read_text(encoding="utf-8", errors="replace"))
    names = [f"{Path(program).name} (launched at line {launch['line']})" for launch in timer.launches]
    return code if code >= 0 else 128 - code, [Profile(name, timer, number) for number, name in enumerate(names)]


def _report(profiles: Sequence[Profile], output: Path | None, code: int) -> int:
    """Prints a summary for each run of launches that are alike."""
    summaries = [str(profile) for profile in profiles]
    for text, alike in itertools.groupby(summaries):
        count = len(list(alike))
        print(f"\n{text}" + f"\n  Launched {count} times in a row." * (count > 1))
    if len(profiles) > 1:
        print(f"\n{len(profiles)} launches: {sum(profile.time_us for profile in profiles):,.2f} us in all (modelled)")
    if not profiles:
        print("tilewright profile: no launch was completed, so there is nothing to report", file=sys.stderr)
    elif output:
        try:
            reports.save(profiles, output)
        except OSError as error:
            return _complain(error)
        print(f"Wrote {output}")
    return code


def _report_model(profiles: Sequence[Profile], untimed: models.Untimed, output: Path | None, code: int) -> int:
    print(f"\n{models.table(profiles, untimed)}")
    if output:
        try:
            is_page = output.suffix.lower() == ".html"
            reports.write(models.page(profiles, untimed), output) if is_page else reports.save(profiles, output)
        except OSError as error:
            return _complain(error)
        print(f"Wrote {output}")
    return code


def _complain(error: Exception) -> int:
    print(f"tilewright profile: {error}", file=sys.stderr)
    return 2
