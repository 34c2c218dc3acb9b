"""The `autotune` decorator: which configurations a call tries, and which record it uses."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from tilewright import cache
from tilewright.deploy.card import detected_chip
from tilewright.errors import CompileError
from tilewright.runtime.eager import EagerKernel
from tilewright.runtime.jit import Factory
from tilewright.runtime.jitted import JitFunction
from tilewright.tune.candidates import Jitted, Job
from tilewright.tune.records import Record, describe
from tilewright.tune.spaces import Config, around_defaults, combinations

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel
    from tilewright.tune.inputs import GivenInputs
    from tilewright.tune.sweep import Settings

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
    rtol: float | None = None,
    atol: float | None = None,
    max_mismatched_ratio: float = 0,
    skip_check: bool = False,
    quiet: bool = False,
    warmup: int = 25,
    rep: int = 100,
    supply_type: Any = None,
    cache_input_tensors: bool = False,
) -> Any:
    """Goes above `jit`, and fills in the factory's remaining arguments with the configuration that is modelled fastest.

    `configs` is a list of keyword dicts, a dict of lists to combine, or a function of the call's arguments that
    gives either; by default the factory's tile sizes are varied. Each is timed in its own process, for at most
    `timeout` seconds, started from `executor` if there is one. `sizes` gives symbolic sizes. The winner's values are
    checked on inputs from `supply_prog(params)`, or on random ones: against `ref_prog`, or else against both the
    reference interpreter and the factory's defaults. On a card of the kernel's chip, the mean of `rep` launches after
    `warmup` others ranks them instead. The last two keywords are TileLang's, and have no effect.

    A kernel in eager form is tuned on the tensors of its call.
    """
    from tilewright.tune.sweep import Settings
    from tilewright.tune.verify import Check

    if isinstance(configs, (Factory, EagerKernel)):
        return autotune()(configs)
    if not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
    check = None if skip_check else Check(ref_prog, manual_check_prog, rtol, atol, max_mismatched_ratio)
    listed = configs if configs is None or callable(configs) or isinstance(configs, Mapping) else list(configs)
    settings = Settings(listed, executor, timeout, sizes or {}, supply_prog, check, quiet, warmup, rep)
    return functools.partial(Tuned, settings)


class Tuned(JitFunction):
    """A factory or a kernel in eager form that tunes. If a call gives any tuned argument itself, nothing is tuned."""

    def __init__(self, settings: Settings, factory: Jitted) -> None:
        if not isinstance(factory, (Factory, EagerKernel)):
            raise TypeError("autotune goes above @tilewright.jit, on a kernel's factory or a kernel in eager form")
        functools.update_wrapper(self, factory.function)
        self._settings, self._factory = settings, factory
        self._variants: dict[str, Jitted] = {}
        self._records: dict[str, Record] = {}
        self._winners: dict[str, Config] = {}

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """What the function gives without the tuner: a factory's kernel, or the results of a kernel in eager form."""
        if isinstance(self._factory, Factory):
            return self.compile(*args, **keywords)
        if (kernel := self._winner(args, keywords)) is None:
            return self._factory(*args, **keywords)
        variant, completed = self._job(args, keywords, None).configured(kernel.trials[0].config)
        return variant(*args, **completed)

    def compile(self, /, *args: Any, **keywords: Any) -> Kernel:
        """The tuned `Kernel` for these arguments."""
        return self._winner(args, keywords) or self._factory.compile(*args, **keywords)

    def _winner(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Kernel | None:
        """None if the call leaves nothing to choose."""
        from tilewright.tune.sweep import Sweep

        settings, factory = self._settings, self._factory
        given, inputs = self._arguments(args, keywords)
        configs = self._configs(args, keywords, given)
        if not configs or any(name in given or name in keywords for config in configs for name in config):
            return None
        options, chip, name = factory.options, factory.options.get_chip().name, factory.function.__name__
        call = (factory.function, given, settings.sizes, settings.supply_prog, options.pass_configs)
        on_card = detected_chip() == options.get_chip()
        key = cache.key(describe((*call, options.out_idx, options.workspace_idx)), chip, *["card"] * on_card)
        job = self._job(args, keywords, self._supply() or inputs)
        if kernel := self._earlier_winner(key, job):
            return kernel
        if key not in self._records:
            self._records[key] = Record(key, name, chip)
        kernel = Sweep(f"{name} for {chip}", job, configs, settings, self._records[key], on_card).winner()
        self._winners[key] = dict(kernel.trials[0].config)
        return kernel

    def _supply(self) -> Callable[..., Any] | None:
        return self._settings.supply_prog

    def _job(self, args: tuple[Any, ...], keywords: dict[str, Any], supply: Callable[..., Any] | None) -> Job:
        return Job(self._factory, args, keywords, self._settings.sizes, supply, self._variants)

    def _arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[dict[str, Any], GivenInputs | None]:
        """What tells this call from others, by name; and its inputs, if it has them all, as in eager form."""
        from tilewright.tune.inputs import GivenInputs

        signature = inspect.signature(self._factory.function)
        if isinstance(self._factory, Factory):
            return signature.bind_partial(*args, **keywords).arguments, None
        named = {name: value for name, value in keywords.items() if name in signature.parameters}
        given = {**keywords, **signature.bind_partial(*args, **named).arguments}
        inputs = {name: given[name] for name in self._factory.run_time if name in given}
        given |= {name: GivenInputs([value]) for name, value in inputs.items()}
        return given, GivenInputs(inputs) if len(inputs) == len(self._factory.run_time) else None

    def _earlier_winner(self, key: str, job: Job) -> Kernel | None:
        """Different calls can share a key. The factory tells them apart, and then builds a kernel with no trials."""
        try:
            kernel = job.kernel(self._winners[key]) if key in self._winners else None
        except CompileError:
            return None
        return kernel if kernel is not None and kernel.trials else None

    def _configs(self, args: tuple[Any, ...], keywords: Mapping[str, Any], given: Mapping[str, Any]) -> list[Config]:
        """The distinct configurations to try; none if the call leaves nothing to choose."""
        configs, function = self._settings.configs, self._factory.function
        if configs is None:
            return around_defaults(function)
        parameters = inspect.signature(function).parameters
        named = [name for name, each in parameters.items() if each.kind is not each.VAR_POSITIONAL]
        try:
            chosen: Any = _ask(configs, args, keywords, named) if callable(configs) else configs
        except (TypeError, ValueError):
            if given.keys() >= parameters.keys():  # it was written for calls that leave the tuned arguments out
                return []
            raise
        listed = combinations(**chosen) if isinstance(chosen, Mapping) else list(chosen)
        _validate(listed, function.__name__, parameters)
        return list({describe(config): dict(config) for config in listed}.values())


def _ask(
    configs: Callable[..., Any], args: tuple[Any, ...], keywords: Mapping[str, Any], names: Collection[str]
) -> Any:
    """A function whose first parameter is one of the factory's takes the call's arguments; any other takes a pair."""
    own = list(inspect.signature(configs).parameters)
    if not own:
        return configs()
    return configs(*args, **keywords) if own[0] in names else configs(args, tuple(sorted(keywords.items())))


def _validate(configs: list[Any], factory: str, parameters: Mapping[str, inspect.Parameter]) -> None:
    if not configs or not all(isinstance(config, Mapping) for config in configs):
        raise ValueError("configs must hold at least one configuration, each a dict of the factory's arguments")
    takes_any_name = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    unknown = {name for config in configs for name in config} - {*parameters, "pass_configs"}
    if unknown and not takes_any_name:
        raise ValueError(f"configs names {min(unknown)!r}, which is not a parameter of {factory}")
