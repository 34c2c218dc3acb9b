"""TileLang's autotuner and its tile recommender."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from tilewright.chips import Chip, get_chip
from tilewright.errors import KernelError
from tilewright.frontend.scalars import to_dtype
from tilewright.frontend.tiles import Tile
from tilewright.ir.buffer import Buffer


def autotune(
    configs: Any,
    ref_prog: Callable[..., Any] | None = None,
    supply_prog: Callable[..., Any] | None = None,
    rtol: float = 1e-2,
    atol: float = 1e-2,
    max_mismatched_ratio: float = 0.01,
    **timing: Any,
) -> Callable[..., Any]:
    """Goes above `jit`, and fills in the factory's tuned arguments from the first configuration that is sound.

    Sound means that it compiles and, given `ref_prog` and `supply_prog`, agrees with the reference. Time on the
    simulator's host says nothing of a card, so configurations are not ranked by it.
    """

    def check(kernel: Any) -> None:
        if ref_prog is None or supply_prog is None:
            return
        import torch

        inputs = supply_prog([Tile.of(param) for param in kernel.signature.inputs if isinstance(param, Buffer)])
        for got, wanted in zip(_listed(kernel(*inputs)), _listed(ref_prog(*inputs)), strict=True):
            close = torch.isclose(torch.as_tensor(got).float(), torch.as_tensor(wanted).float(), rtol, atol)
            if (wrong := 1 - close.float().mean().item()) > max_mismatched_ratio:
                raise ValueError(f"{wrong:.1%} of the values differ from ref_prog's")

    def decorate(factory: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(factory)
        def tuned(*args: Any, **keywords: Any) -> Any:
            candidates = list(configs(args, tuple(sorted(keywords.items()))) if callable(configs) else configs)
            given = inspect.signature(factory).bind_partial(*args, **keywords).arguments
            if any(name in given for config in candidates for name in config):
                return factory(*args, **keywords)
            failures = []
            for config in candidates:
                try:
                    check(kernel := factory(*args, **keywords, **config))
                except (AssertionError, ValueError, KernelError) as error:
                    failures.append(f"\n{config}: {error}")
                    continue
                kernel.config = config
                kernel.get_tuner_result = functools.partial(dict, latency=None, config=config, ref_latency=None)
                return kernel
            raise RuntimeError(f"none of the {len(candidates)} configurations works{''.join(failures[:3])}")

        return tuned

    return decorate


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, (list, tuple)) else [results]


@dataclass(frozen=True)
class Ascend:
    chip: Chip = field(default_factory=get_chip)


@dataclass
class MatmulTemplate:
    """Recommends matmul tiles that fit the chip."""

    M: int
    N: int
    K: int
    trans_A: bool = False
    trans_B: bool = False
    in_dtype: str = "float16"
    out_dtype: str = "float16"
    accum_dtype: str = "float32"
    arch: Ascend = field(default_factory=Ascend)

    def with_arch(self, arch: Ascend) -> MatmulTemplate:
        self.arch = arch
        return self

    def recommend_hints(self, topk: int = 10) -> list[SimpleNamespace]:
        """Tiles that divide the problem, those that load least for each product first."""
        chip, size = self.arch.chip, to_dtype(self.in_dtype).size_bytes
        sides = [[side for side in (256, 128, 64, 32, 16) if n % side == 0] or [16] for n in (self.M, self.N, self.K)]
        fitting = [
            (m, n, k)
            for m, n, k in itertools.product(*sides)
            if m * n * 4 <= chip.l0c_bytes and 2 * size((m + n) * k) <= chip.l1_bytes
        ]
        fitting.sort(key=lambda tile: (1 / tile[0] + 1 / tile[1], -tile[2]))
        return [SimpleNamespace(block=[m, n], rstep=[k]) for m, n, k in fitting[:topk]]
