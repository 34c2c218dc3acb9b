"""A compiled kernel, as its caller holds it."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.chips import Chip
from tilewright.frontend.function import PrimFunc
from tilewright.ir import stmt
from tilewright.ir.buffer import ADDRESS_SPACE, Buffer
from tilewright.ir.visit import substitute
from tilewright.profile import recordings
from tilewright.profile.launch import TRACE_EVENTS, Profile
from tilewright.profile.steering import Steering, steering_of
from tilewright.runtime.arguments import Call, Signature
from tilewright.runtime.arrays import detached
from tilewright.runtime.card_launch import CardLauncher
from tilewright.runtime.parameters import Parameter
from tilewright.runtime.simulated_launch import SimulatedLauncher
from tilewright.runtime.trials import Trial

if TYPE_CHECKING:
    from tilewright.compiler import Program
    from tilewright.simulator import Timer


class Kernel:
    """Call it with NumPy arrays or torch tensors. Parameters in `out_idx` are allocated and returned.

    A kernel that `autotune` chose has the winning `config`, and all the `trials` with the winner first.
    """

    config: dict[str, Any] | None = None
    trials: tuple[Trial, ...] = ()

    def __init__(
        self,
        prim_func: PrimFunc,
        program: Program,
        signature: Signature,
        chip: Chip,
        lower: Callable[[stmt.Kernel], Program],
    ) -> None:
        self.prim_func, self.program, self.signature, self.chip = prim_func, program, signature, chip
        self._lower = lower
        self._in_place: dict[frozenset[tuple[Buffer, Buffer]], Kernel] = {}
        self._simulated = SimulatedLauncher(program, signature, chip)
        self._on_card: CardLauncher | None = None
        self._known_steering: Steering | None = None

    def __repr__(self) -> str:
        inputs = ", ".join(param.name for param in self.signature.inputs)
        return f"<Kernel {self.prim_func.kernel.name}({inputs}) for {self.chip.name}>"

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        signature = self.signature
        args = signature.in_order(args, keywords)  # type: ignore[assignment]
        if self._on_card and (outputs := self._on_card.repeat(args)) is not None:
            return signature.returned(outputs)
        call = signature.bind(args, {})
        if call.device is not None:
            self._on_card = self._on_card or CardLauncher(self.program, signature, self.chip)
            self._on_card.launch(call, self._built_for(call).program)
        elif listeners := list(recordings.active):
            timeline = any(listener.wants_timeline(self._title, self.program.source.lines) for listener in listeners)
            profile = self._timed(call, listeners[-1].l2, timeline)
            for listener in listeners:
                listener.profiles.append(profile)
        else:
            self._launch(call)
        return signature.results(call)

    def profile(self, *args: Any, l2: str = "cold", **keywords: Any) -> Profile:
        """Run with data, and give the modelled time. `l2="warm"` starts with the tensors in L2."""
        call = self._on_host(args, keywords)
        profile = self._timed(call, l2, timeline=True)
        profile.result = self.signature.results(call)
        return profile

    def estimate(self, *, l2: str = "cold", **sizes_and_arrays: Any) -> Profile:
        """The modelled time with no arithmetic, given each symbolic size and integer parameter by name.

        The `steering_inputs`, such as lengths and page tables, are given by name too, and no other tensor is needed.
        """
        from tilewright.simulator import Timer

        name, steering = self.prim_func.kernel.name, self._steering
        if missing := [it for it in self.steering_inputs if it not in sizes_and_arrays]:
            span = next(span for it, span in steering.buffers.items() if it.name == missing[0])
            way = "" if ADDRESS_SPACE in steering.buffers else f"pass {', '.join(f'{it}=...' for it in missing)}, or "
            raise ValueError(
                f"{name} cannot be estimated from sizes alone, since its addresses or control flow depend on data; "
                f"{way}call profile() with real arguments" + (f"\n{span.underlined()}" if span else "")
            )
        call = _require_host(self.signature.bind_sizes(sizes_and_arrays))
        kept = {it: detached(array) for it, array in call.arrays.items() if it in steering.buffers}
        call = dataclasses.replace(call, arrays=kept)  # the timeline is made later, if at all

        def run(trace_events: int = TRACE_EVENTS) -> Timer:
            timer = Timer(self.chip, l2=l2, trace_events=trace_events, scalars_are_zero=True)
            self._simulated.estimate(call, timer, steering)
            return timer

        return self._profile_of(call, run(0), traced=run)

    @property
    def steering_inputs(self) -> tuple[str, ...]:
        """The inputs whose values decide an address, a condition or a count, which `estimate` therefore needs."""
        return tuple(it.name for it in (*self.signature.inputs, ADDRESS_SPACE) if it in self._steering.buffers)

    @property
    def _steering(self) -> Steering:
        self._known_steering = self._known_steering or steering_of(
            self.program.source.lines, self.program.kernel.params
        )
        return self._known_steering

    def build(self) -> None:
        """Do the C++ build for the simulator now, which the first launch would do. Threads can build side by side."""
        self._simulated.build()

    def reference(self, *args: Any, **keywords: Any) -> Any:
        """The same call on the NumPy interpreter of the unoptimised program. It needs no C++ compiler."""
        from tilewright.runtime.interpreted import run_interpreted

        call = self._on_host(args, keywords)
        run_interpreted(self._built_for(call).prim_func.kernel, self.signature, call)
        return self.signature.results(call)

    def export(self, directory: str | os.PathLike[str], name: str, *, target: str | None = None) -> Path:
        """Write `NAME.h`, the Ascend C, a CMake project and `libNAME.so`, whose path is returned.

        `target` is "cann" or "simulator"; by default it is CANN where `ASCEND_HOME_PATH` is set.
        """
        from tilewright.deploy.export import export

        return export(self.program, self.chip, directory, name, target)

    def get_profiler(self) -> Any:
        """TileLang's way to time a kernel: `kernel.get_profiler().do_bench()`."""
        return recordings.Bench(self.estimate)

    def get_tuner_result(self) -> dict[str, Any]:
        """The winner as TileLang reports it; `latency` is in milliseconds, and modelled unless a card gave it."""
        if not self.trials:
            raise ValueError(f"{self.prim_func.kernel.name} did not come from autotune")
        winner = self.trials[0]
        return {"latency": (winner.card_us or winner.time_us or 0) / 1000, "config": self.config, "ref_latency": None}

    @property
    def params(self) -> list[Parameter]:
        """Each parameter's `name`, `shape` and `dtype`, which is NumPy's, or torch's through the stand-in."""
        return [Parameter.of(param, for_torch=self.signature.prefers_torch) for param in self.prim_func.kernel.params]

    @property
    def out_idx(self) -> list[int]:
        """Where in `params` the returned tensors are."""
        return [self.prim_func.kernel.params.index(output) for output in self.signature.outputs]

    def explain(self) -> str:
        """What the compiler did to the kernel's schedule, and what it declined and why: one decision a line."""
        decisions = self.program.decisions
        return "\n".join(f"{remark.span}: {remark.message}" if remark.span else remark.message for remark in decisions)

    def get_kernel_source(self) -> str:
        """The Ascend C that runs."""
        return self.program.kernel_source

    kernel_source = property(get_kernel_source)

    @property
    def address_map(self) -> Mapping[str, Any]:
        """Where each tile lies, by name: `.memory`, and `.offset` and `.size` in bytes."""
        return self.program.address_map

    @property
    def _title(self) -> str:
        """Most kernels are called `main`, so reports use their factory's name, and add where each was written."""
        kernel = self.prim_func.kernel
        name = self.prim_func.factory if kernel.name == "main" and self.prim_func.factory else kernel.name
        return f"{name} ({os.path.basename(kernel.span.file)}:{kernel.span.line})" if kernel.span else name

    def _on_host(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Call:
        return _require_host(self.signature.bind(args, keywords))

    def _launch(self, call: Call, timer: Timer | None = None) -> None:
        self._built_for(call)._simulated.launch(call, timer)

    def _built_for(self, call: Call) -> Kernel:
        """An array that is passed twice gets a build in which it is one tensor, so that its accesses are ordered."""
        key = frozenset(call.aliases.items())
        if key and key not in self._in_place:
            views = {
                later: first if later.shape == first.shape else dataclasses.replace(later, base=first)
                for later, first in call.aliases.items()
            }
            kernel = dataclasses.replace(self.program.kernel, body=substitute(self.program.kernel.body, views))
            self._in_place[key] = Kernel(PrimFunc(kernel), self._lower(kernel), self.signature, self.chip, self._lower)
        return self._in_place[key] if key else self

    def _timed(self, call: Call, l2: str, timeline: bool) -> Profile:
        from tilewright.simulator import Timer

        timer = Timer(self.chip, l2=l2, trace_events=TRACE_EVENTS * timeline)
        self._launch(call, timer)
        return self._profile_of(call, timer)

    def _profile_of(self, call: Call, timer: Timer, traced: Callable[[], Timer] | None = None) -> Profile:
        program = self._built_for(call).program
        sizes = {tensor.name: tensor.dtype.size_bytes(math.prod(shape)) for tensor, shape in call.shapes.items()}
        lines, warnings = program.source.lines, program.warnings
        return Profile(self._title, timer, lines=lines, warnings=warnings, tensor_bytes=sizes, traced=traced)


def _require_host(call: Call) -> Call:
    if call.device is not None:
        raise ValueError(f"this runs on the CPU, but {next(iter(call.arrays)).name} is on {call.device}; use .cpu()")
    return call
