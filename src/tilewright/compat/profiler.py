"""What `kernel.get_profiler()` gives: checks and timings on made-up inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from tilewright import profile
from tilewright.compat.tensors import TensorSupplyType, get_tensor_supply, is_float8_dtype, torch_assert_close
from tilewright.ir.buffer import Buffer
from tilewright.profile.recordings import Bench
from tilewright.runtime.arrays import stored_as
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.parameters import Parameter
from tilewright.tune.verify import call_on_copies, results_of


@dataclass(frozen=True, slots=True)
class KernelProfile:
    """What `do_bench` gives with `backend="msprof_detail"`. The time is modelled."""

    dur_ns: float

    @property
    def dur_us(self) -> float:
        return self.dur_ns / 1e3

    def tflops(self, flops: float) -> float:
        return flops / self.dur_ns / 1e3

    def gbps(self, bytes: float) -> float:
        return bytes / self.dur_ns


def do_bench(fn: Callable[[], Any], *args: Any, backend: str = "", **keywords: Any) -> Any:
    if backend == "msprof_detail":
        return KernelProfile(cast(float, profile.do_bench(fn)) * 1e6)
    return profile.do_bench(fn, *args, **keywords)


@dataclass(frozen=True, slots=True)
class Profiler:
    func: Kernel
    supply_type: TensorSupplyType = TensorSupplyType.Auto

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.func(*args, **keywords)

    def _get_inputs(
        self, with_output: bool = False, dynamic_symbolic_constraints: Mapping[str, int] | None = None
    ) -> list[Any]:
        """Scripts call this too. Each symbolic size and integer parameter needs a value, by name."""
        signature, supply = self.func.signature, get_tensor_supply(self.supply_type)
        call = signature.bind_sizes(dynamic_symbolic_constraints or {})

        def made_up(tensor: Buffer) -> Any:
            shape = stored_as(tensor.dtype, call.shapes[tensor])[1]
            return supply(dataclasses.replace(Parameter.of(tensor, for_torch=True), shape=shape))

        params = self.func.prim_func.kernel.params if with_output else signature.inputs
        return [made_up(param) if isinstance(param, Buffer) else call.values[param] for param in params]

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self._get_inputs())

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 1e-2,
    ) -> None:
        """Compares the kernel's results with the reference's. A result that the reference gives as None is skipped."""
        for got, wanted in zip(*self._results(reference_program, input_tensors), strict=True):
            if wanted is not None:
                got, wanted = (each.float() if is_float8_dtype(each.dtype) else each for each in (got, wanted))
                torch_assert_close(
                    got, wanted, rtol, atol, max_mismatched_ratio, base_name="the result", ref_name="the reference"
                )

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[..., Any] | None = None,
    ) -> None:
        """Passes the list of the kernel's results and that of the reference's to `manual_check_prog`."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close needs a manual_check_prog")
        manual_check_prog(*self._results(reference_program, input_tensors))

    def assert_consistent(self, repeat: int = 10) -> None:
        """Checks that further launches on the same inputs give the same results as the first."""
        inputs = self._get_inputs()
        launches = (results_of(self.func, self.func, inputs) for _ in range(repeat + 1))
        first = next(launches)
        for later in launches:
            for got, wanted in zip(later, first, strict=True):
                torch_assert_close(got, wanted, 1e-5, 1e-8, 0, base_name="a later launch", ref_name="the first")

    def _results(self, reference: Callable[..., Any], inputs: Sequence[Any] | None) -> tuple[list[Any], list[Any]]:
        """Each works on its own copies. A kernel that returns nothing is judged by the arguments that it writes."""
        inputs = self._get_inputs() if inputs is None else list(inputs)
        returned, written = call_on_copies(self.func, self.func, inputs)
        wanted, written_by_reference = call_on_copies(self.func, reference, inputs)
        got, wanted = (returned, wanted) if returned else (written, wanted or written_by_reference)
        if len(got) != len(wanted):
            raise AssertionError(f"the kernel has {len(got)} results, but the reference has {len(wanted)}")
        if all(each is None for each in wanted):
            raise AssertionError("the reference gives no result to compare with")
        return got, wanted

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        *budgets: Any,
        input_tensors: Sequence[Any] | None = None,
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        quantiles: Sequence[float] | None = None,
        **hints: Any,
    ) -> Any:
        """The modelled milliseconds of the kernel, or of the launches that `func` makes.

        With no inputs it is the kernel's estimate, or else its time on made-up ones. Time budgets have no effect,
        since the model never varies.
        """
        kernel, sizes = self.func, dynamic_symbolic_constraints or {}
        if input_tensors is None and func in (None, kernel) and not kernel.steering_inputs:
            time = Bench(functools.partial(kernel.estimate, l2="cold", **sizes)).do_bench()
            return [time] * len(quantiles) if quantiles is not None and len(quantiles) > 1 else time
        inputs = self._get_inputs(False, sizes) if input_tensors is None else input_tensors
        return do_bench(functools.partial(func or kernel, *inputs), quantiles=quantiles)
