"""One sweep: time every configuration, check them from the fastest on, and record the first that is right."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import os
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tilewright import cache
from tilewright.deploy.card import clock_us
from tilewright.errors import CompileError, ToolchainError
from tilewright.runtime.trials import Trial
from tilewright.tune import candidates, report, verify
from tilewright.tune.candidates import Job
from tilewright.tune.inputs import inputs_on_card, take_same_inputs
from tilewright.tune.records import Record, describe
from tilewright.tune.spaces import Config, tunable_defaults
from tilewright.tune.verify import FAILURES, Check, Sample

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel


@dataclass(frozen=True)
class Settings:
    """The keywords of `autotune`. `configs` is None where the tuner chooses what to try."""

    configs: Any
    executor: Executor | None
    timeout: float
    sizes: Mapping[str, Any]
    supply_prog: Callable[..., Any] | None
    check: Check | None
    quiet: bool
    warmup: int
    repeats: int


@dataclass
class Sweep:
    title: str
    job: Job
    configs: list[Config]
    settings: Settings
    record: Record
    on_card: bool

    def winner(self) -> Kernel:
        if kernel := self._recorded_winner():
            return kernel
        trials = sorted(self._time_all(), key=_rank)
        for at, trial in enumerate(trials):
            if trial.problem is not None:
                break
            kernel = self.job.kernel(trial.config)
            try:
                self._check(kernel, trial.config, trials[at + 1 :])
            except FAILURES as error:
                trials[at] = replace(trial, problem=_first_line(error) or "it failed its check")
                continue
            self.record.winners[self._key] = describe(trial.config)
            self.record.save()
            _attach_results(kernel, trial, trials)
            if not self.settings.quiet:
                report.show_ranking(self.title, kernel.trials)
            return kernel
        reasons = "".join(f"\n  {report.config_text(trial.config)}: {trial.problem}" for trial in trials[:8])
        raise RuntimeError(f"none of the {len(trials)} configurations of {self.title} works:{reasons}")

    # Records

    @functools.cached_property
    def _key(self) -> str:
        """Names what a winner was chosen from and how it was checked, so that it is reused only for the same."""
        check = self.settings.check
        if check is None:
            return cache.key(describe(self.configs), describe(None))
        default = self._default_kernel if check.ref_prog is None else None
        how = (verify.REVISION, vars(check), default and candidates.source_digest(default))
        return cache.key(describe(self.configs), describe(how))

    def _recorded_winner(self) -> Kernel | None:
        """Also discards the record if the factory or the compiler has changed since it was made."""
        recorded = sorted(filter(None, map(self.record.get, self.configs)), key=_rank)
        timed = [trial for trial in recorded if trial.problem is None]
        won = next((trial for trial in timed if describe(trial.config) == self.record.winners.get(self._key)), None)
        kernel = self._if_unchanged(won or timed[0]) if timed else None
        if recorded and kernel is None:
            self.record.forget()
        if won is None or kernel is None:
            return None
        at = recorded.index(won)
        rejected = [replace(trial, problem="it failed its check in an earlier sweep") for trial in recorded[:at]]
        _attach_results(kernel, won, rejected + recorded[at:])
        return kernel

    def _if_unchanged(self, trial: Trial) -> Kernel | None:
        try:
            kernel = self.job.kernel(trial.config)
        except CompileError:
            return None
        return kernel if candidates.source_digest(kernel) == trial.source else None

    # Checking

    @functools.cached_property
    def _default_kernel(self) -> Kernel | None:
        """The author's own configuration: what the same call gives with no tuner."""
        try:
            return self.job.kernel({})
        except Exception:  # a tuned parameter has no default, or a placeholder such as None
            return None

    @functools.cached_property
    def _default_samples(self) -> list[Sample]:
        """Empty if the author's configuration does not build or does not run."""
        if (kernel := self._default_kernel) is None:
            return []
        found: list[Sample] = []
        for sizes in self._sizes_to_check(kernel):
            try:
                found += verify.samples(kernel, self.job, sizes)
            except FAILURES:
                break
        return found

    def _sizes_to_check(self, kernel: Kernel) -> Iterator[Mapping[str, Any]]:
        """A kernel of symbolic size is later called at other sizes, where a tile that we doubled may not divide."""
        sizes = self.job.sizes
        yield sizes
        symbols = {symbol.name for symbol in kernel.prim_func.kernel.symbols}
        if symbols and self.settings.configs is None and self.job.supply_prog is None:
            defaults = tunable_defaults(self.job.factory.function)
            for tile in sorted({size for name, size in defaults.items() if not name.endswith("stages")}):
                yield {name: value + tile if name in symbols else value for name, value in sizes.items()}

    def _check(self, kernel: Kernel, config: Mapping[str, Any], slower: Sequence[Trial]) -> None:
        check = self.settings.check
        if check is None:
            return
        own_samples = check.against_reference(kernel, self.job)
        if check.ref_prog is not None:
            return
        default = self._default_kernel
        if default is not None and candidates.source_digest(default) == candidates.source_digest(kernel):
            return
        if default is not None and self._default_samples:
            if take_same_inputs(kernel, default):
                check.against_samples(kernel, self._default_samples, "those of the factory's defaults")
                return
            if self.settings.configs is None:
                raise ValueError("it takes inputs of other shapes than the factory's defaults do")
        self._require_agreement(check, kernel, config, own_samples, slower)

    def _require_agreement(
        self, check: Check, kernel: Kernel, config: Mapping[str, Any], expected: list[Sample], others: Sequence[Trial]
    ) -> None:
        """With nothing to say which values are right, all the configurations that run must give the same."""
        for trial in others:
            if trial.problem is not None or not take_same_inputs(kernel, other := self.job.kernel(trial.config)):
                continue
            try:
                check.against_samples(other, expected, f"those of {report.config_text(config)}")
            except (AssertionError, ValueError) as error:
                raise RuntimeError(
                    f"the configurations of {self.title} do not compute the same thing. With "
                    f"{report.config_text(trial.config)}, {_first_line(error)}. Remove the wrong one, or say what "
                    "is right with `ref_prog` or with defaults for the tuned parameters."
                ) from None
            except FAILURES:  # the simulator has a finding against that one, so its values say nothing
                continue

    # Timing

    def _time_all(self) -> list[Trial]:
        """Each configuration's trial, from the record where it has one."""
        trials = {at: trial for at, config in enumerate(self.configs) if (trial := self.record.get(config))}
        wanted, for_card = [at for at in range(len(self.configs)) if at not in trials], []
        with report.progress(self.title, len(self.configs), len(trials), self.settings.quiet) as advance:
            with contextlib.closing(self._modelled(wanted)) as done:
                for at, trial, is_lasting in done:
                    trials[at] = trial
                    if self.on_card and trial.problem is None:
                        for_card.append(at)
                        continue
                    if is_lasting:
                        self.record.add(trial)
                    advance()
            for at in sorted(for_card):  # only now, since busy workers would delay the launches
                trials[at] = self._timed_on_card(trials[at])
                if trials[at].problem is None:
                    self.record.add(trials[at])
                advance()
        return [trials[at] for at in range(len(self.configs))]

    def _modelled(self, wanted: Sequence[int]) -> Generator[tuple[int, Trial, bool], None, None]:
        """As each is ready: a configuration's position, its trial, and whether another try would give the same."""
        name, settings = uuid.uuid4().hex, self.settings
        with contextlib.ExitStack() as stack:
            executor = settings.executor or stack.enter_context(concurrent.futures.ThreadPoolExecutor(_usable_cpus()))
            stack.callback(candidates.stop, name)
            futures = {}
            for at in wanted:
                packed = self.job.packed(self.configs[at])
                future = executor.submit(candidates.time_apart, packed, settings.timeout, name)
                stack.callback(future.cancel)
                futures[future] = at
            for future in concurrent.futures.as_completed(futures):
                try:
                    fields = future.result()
                except Exception as error:
                    fields = {"problem": f"its worker failed: {error!r}", "lasting": False}
                at, is_lasting = futures[future], fields.pop("lasting")
                yield at, Trial(self.configs[at], **fields), is_lasting

    def _timed_on_card(self, trial: Trial) -> Trial:
        """Only a kernel that the model has run to its end goes to the card, where a deadlock would hang."""
        kernel = self.job.kernel(trial.config)
        launch = functools.partial(kernel, *inputs_on_card(kernel, self.job))
        try:
            for _ in range(self.settings.warmup):
                launch()
            return replace(trial, card_us=clock_us(launch, max(self.settings.repeats, 1)))
        except ToolchainError as error:
            return replace(trial, problem=_first_line(error))


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _rank(trial: Trial) -> tuple[bool, float]:
    return trial.problem is not None, trial.card_us or trial.time_us or 0


def _attach_results(kernel: Kernel, winner: Trial, trials: list[Trial]) -> None:
    kernel.config = dict(winner.config)
    kernel.trials = (winner, *sorted((trial for trial in trials if trial is not winner), key=_rank))
