"""The `autotune` decorator: time every configuration, check the fastest, and remember."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import inspect
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tilewright import cache
from tilewright.deploy.card import clock_us, detected_chip
from tilewright.errors import CompileError, KernelError, ToolchainError
from tilewright.runtime.jit import Factory
from tilewright.runtime.memo import Memo
from tilewright.tune import candidates, report
from tilewright.tune.candidates import Job
from tilewright.tune.records import Record, Trial, describe
from tilewright.tune.spaces import Config, around_defaults, combinations

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel
    from tilewright.tune.verify import Check

Configs = Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Any]] | Callable[..., Any] | None


def autotune(
    configs: Configs = None,
    *,
    executor: Executor | None = None,
    timeout: float = 100,
    sizes: Mapping[str, Any] | None = None,
    supply_prog: Callable[..., Any] | None = None,
    ref_prog: Callable[..., Any] | None = None,
    manual_check_prog: Callable[..., Any] | None = None,
    rtol: float = 1e-2,
    atol: float = 1e-2,
    max_mismatched_ratio: float = 0.01,
    skip_check: bool = False,
    quiet: bool = False,
    warmup: int = 25,
    rep: int = 100,
    supply_type: Any = None,
    cache_input_tensors: bool = False,
) -> Any:
    """Goes above `jit`, and fills in the factory's remaining arguments with the configuration that is modelled fastest.

    `configs` is a list of keyword dicts, a dict of lists to combine, or a function of the call's `(args, keywords)`
    that gives either; by default the factory's tile sizes are varied. Each is timed in its own process, for at most
    `timeout` seconds, started from `executor` if there is one. `sizes` gives symbolic sizes. The winner's values are
    checked against `ref_prog`, or the reference interpreter, on inputs from `supply_prog(params)` or on random ones.
    On a card of the kernel's chip, the mean of `rep` launches ranks them instead. The other last keywords are
    TileLang's, and have no effect.
    """
    from tilewright.tune.verify import Check

    if isinstance(configs, Factory):
        return autotune()(configs)
    if not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
    check = None if skip_check else Check(ref_prog, manual_check_prog, rtol, atol, max_mismatched_ratio)
    listed = configs if configs is None or callable(configs) or isinstance(configs, Mapping) else list(configs)
    return functools.partial(Tuned, _Settings(listed, executor, timeout, sizes or {}, supply_prog, check, quiet, rep))


@dataclass(frozen=True)
class _Settings:
    configs: Configs
    executor: Executor | None
    timeout: float
    sizes: Mapping[str, Any]
    supply_prog: Callable[..., Any] | None
    check: Check | None
    quiet: bool
    repeats: int


class Tuned:
    """A factory that tunes. If a call gives any tuned argument itself, nothing is tuned."""

    def __init__(self, settings: _Settings, factory: Factory) -> None:
        if not isinstance(factory, Factory):
            raise TypeError("autotune goes above @tilewright.jit, on a function that returns a T.prim_func")
        functools.update_wrapper(self, factory.function)
        self.__jit_impl__ = factory.options
        self._settings, self._factory = settings, factory
        self._records: dict[str, Record] = {}
        self._kernels: Memo[Kernel] = Memo()

    def __call__(self, *args: Any, **keywords: Any) -> Kernel:
        settings, factory = self._settings, self._factory
        given = inspect.signature(factory.function).bind_partial(*args, **keywords).arguments
        configs = self._configs(args, keywords, given)
        if any(name in given for config in configs for name in config):
            return factory(*args, **keywords)
        options, chip = factory.options, factory.options.get_chip().name
        call = (factory.function, given, settings.sizes, settings.supply_prog, options.pass_configs)
        on_card = detected_chip() == options.get_chip()
        key = cache.key(describe((*call, options.out_idx, options.workspace_idx)), chip, *["card"] * on_card)

        def tune() -> Kernel:
            job, name = Job(factory, args, keywords, settings.sizes, settings.supply_prog), factory.function.__name__
            if key not in self._records:
                self._records[key] = Record(key, name, chip)
            return _Sweep(f"{name} for {chip}", job, configs, settings, self._records[key], on_card).winner()

        # Different arguments can share a description. A sweep notices that, by the Ascend C that they give.
        return self._kernels.get((key, dict(given)), tune)

    def _configs(self, args: tuple[Any, ...], keywords: Mapping[str, Any], given: Mapping[str, Any]) -> list[Config]:
        configs, function = self._settings.configs, self._factory.function
        if configs is None:
            return around_defaults(function, given)
        chosen: Any = configs(args, tuple(sorted(keywords.items()))) if callable(configs) else configs
        listed = combinations(**chosen) if isinstance(chosen, Mapping) else list(chosen)
        if not listed or not all(isinstance(config, Mapping) for config in listed):
            raise ValueError("configs must hold at least one configuration, each a dict of the factory's arguments")
        parameters = inspect.signature(function).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            if unknown := {name for config in listed for name in config} - {*parameters, "pass_configs"}:
                raise ValueError(f"configs names {min(unknown)!r}, which is not a parameter of {function.__name__}")
        return list({describe(config): dict(config) for config in listed}.values())


@dataclass
class _Sweep:
    title: str
    job: Job
    configs: list[Config]
    settings: _Settings
    record: Record
    on_card: bool

    def winner(self) -> Kernel:
        check = self.settings.check
        sweep = cache.key(describe(self.configs), describe(vars(check) if check else None))
        recorded = [trial for config in self.configs if (trial := self.record.get(config))]
        timed = sorted((trial for trial in recorded if trial.problem is None), key=_rank)
        won = next((trial for trial in timed if describe(trial.config) == self.record.winners.get(sweep)), None)
        best = won or next(iter(timed), None)
        remembered = self._as_timed(best) if best else None
        if won and remembered:
            return _crowned(remembered, won, recorded)
        if recorded and not remembered:
            self.record.forget()
        trials = sorted(self._time_all(), key=_rank)
        for at, trial in enumerate(trials):
            if trial.problem is not None:
                break
            kernel = self.job.kernel(trial.config)
            try:
                if check:
                    check.run(kernel, self.job)
            except (AssertionError, ValueError, KernelError) as error:
                trials[at] = replace(trial, problem=str(error).strip().partition("\n")[0] or "it failed its check")
                continue
            self.record.winners[sweep] = describe(trial.config)
            self.record.save()
            kernel = _crowned(kernel, trial, trials)
            if not self.settings.quiet:
                report.show_ranking(self.title, kernel.trials)
            return kernel
        reasons = "".join(f"\n  {report.config_text(trial.config)}: {trial.problem}" for trial in trials[:8])
        raise RuntimeError(f"none of the {len(trials)} configurations of {self.title} works:{reasons}")

    def _as_timed(self, trial: Trial) -> Kernel | None:
        """A recorded trial's kernel, unless it or the compiler has changed since."""
        try:
            kernel = self.job.kernel(trial.config)
        except CompileError:
            return None
        return kernel if candidates.source_digest(kernel) == trial.source else None

    def _clocked(self, trial: Trial) -> Trial:
        """Only what the model has run to its end goes to the card, and one at a time."""
        from tilewright.tune.verify import inputs_on_card

        kernel = self.job.kernel(trial.config)
        launch = functools.partial(kernel, *inputs_on_card(kernel, self.job))
        try:
            return replace(trial, card_us=clock_us(launch, max(self.settings.repeats, 1)))
        except ToolchainError as error:
            return replace(trial, problem=str(error).partition("\n")[0])

    def _time_all(self) -> list[Trial]:
        trials = {at: trial for at, config in enumerate(self.configs) if (trial := self.record.get(config))}
        name, settings = uuid.uuid4().hex, self.settings
        with contextlib.ExitStack() as stack:
            advance = stack.enter_context(report.progress(self.title, len(self.configs), len(trials), settings.quiet))
            executor = settings.executor or stack.enter_context(concurrent.futures.ThreadPoolExecutor(_usable_cpus()))
            stack.callback(candidates.stop, name)
            futures = {}
            for at, config in enumerate(self.configs):
                if at not in trials:
                    future = executor.submit(candidates.time_apart, self.job.packed(config), settings.timeout, name)
                    stack.callback(future.cancel)
                    futures[future] = at
            for future in concurrent.futures.as_completed(futures):
                try:
                    fields = future.result()
                except Exception as error:
                    fields = {"problem": f"its worker failed: {error!r}", "lasting": False}
                lasting = fields.pop("lasting")
                trial = Trial(self.configs[futures[future]], **fields)
                if self.on_card and trial.problem is None:
                    trial = self._clocked(trial)
                    lasting = trial.problem is None
                trials[futures[future]] = trial
                if lasting:
                    self.record.add(trial)
                advance()
        return [trials[at] for at in range(len(self.configs))]


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _rank(trial: Trial) -> tuple[bool, float]:
    return trial.problem is not None, trial.card_us or trial.time_us or 0


def _crowned(kernel: Kernel, winner: Trial, trials: list[Trial]) -> Kernel:
    kernel.config = dict(winner.config)
    kernel.trials = (winner, *sorted((trial for trial in trials if trial is not winner), key=_rank))
    return kernel
