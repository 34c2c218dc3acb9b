"""What a sweep shows on the terminal. It goes to standard error, out of the way of a script's own output."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tilewright.runtime.trials import Trial

_ROWS = 12


def config_text(config: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in config.items())


@contextlib.contextmanager
def progress(title: str, total: int, done: int, quiet: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call each time a candidate is finished."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, disable=quiet) as bar:
        task = bar.add_task(f"Tuning {title}", total=total, completed=done)
        yield lambda: bar.advance(task)


def show_ranking(title: str, trials: Sequence[Trial]) -> None:
    """`trials` has the winner first, then the others by time, then those that were ruled out."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(
        "",
        "card us" if trials[0].card_us else "modelled us",
        "configuration",
        title=Text(title),
        box=None,
        title_justify="left",
    )
    timed = [trial for trial in trials if trial.problem is None]
    for rank, trial in enumerate(timed[:_ROWS], 1):
        table.add_row(str(rank), f"{trial.card_us or trial.time_us:11,.1f}", Text(config_text(trial.config)))
    for trial in [trial for trial in trials if trial.problem is not None][:_ROWS]:
        table.add_row("", "    dropped", Text(f"{config_text(trial.config)}: {trial.problem}"))
    if hidden := len(trials) - table.row_count:
        table.add_row("", "", f"and {hidden} more, in kernel.trials")
    Console(stderr=True).print(table)
