"""Lists of configurations to try."""

from __future__ import annotations

import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tilewright.chips import Chip, get_chip
from tilewright.frontend.scalars import to_dtype

Config = dict[str, Any]

_SPLITS = (1, 2, 3, 4, 6, 8, 12, 24)
_HEIGHTS = (16, 32, 48, 64, 96, 128, 192, 256)
_WIDTHS = (16, 32, 64, 128, 256, 512)
_DEPTHS = (32, 64, 128, 256, 512, 1024)
_TUNABLE_NAME = re.compile(r"(?i:block|tile|rows)|.*stages$")
_MOST_NEIGHBOURS = 64
_REQUEST_BYTES = 512
_CUBE_BYTES_A_CYCLE = 8192  # 16x16x16 multiplications of 2 bytes each
_PORT_SHARING = 1.3  # loads into L1 take turns with loads out of it
_STEP_CYCLES = 100
_SUMMING_US = 3  # the barrier, and starting the Vector cores


class Tiling(NamedTuple):
    """A matmul's tile, its stages in L1, and the number of parts for split-K."""

    m: int
    n: int
    k: int
    stages: int
    parts: int


def combinations(**choices: Iterable[Any]) -> list[Config]:
    """Every combination of the values given for each argument."""
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def matmul_tilings(
    M: int,
    N: int,
    K: int,
    dtype: str = "float16",
    chip: str | Chip | None = None,
    *,
    limit: int = 16,
    names: Sequence[str] = ("block_M", "block_N", "block_K"),
    split_k: bool = False,
) -> list[Config]:
    """Up to `limit` tilings that fit the chip with two stages, the most promising first.

    They are under the factory's own `names` for the three sides. A fourth name is given the number of stages.
    With `split_k`, a tiling may also have `pass_configs` that cut the sum across cores, which changes how it rounds.
    """
    if min(M, N, K, limit) < 1 or len(names) not in (3, 4):
        raise ValueError(f"M, N, K and limit must be positive, and names must hold 3 or 4 names, not {len(names)}")
    configs: list[Config] = []
    for *values, parts in ranked_tilings(M, N, K, dtype, get_chip(chip), split_k)[:limit]:
        switches = {"pass_configs": {"tilewright.split_k": parts}} if parts > 1 else {}
        configs.append({**dict(zip(names, values, strict=False)), **switches})
    return configs


def ranked_tilings(
    M: int, N: int, K: int, dtype: str, chip: Chip, may_split: bool, trans_b: bool = False
) -> list[Tiling]:
    """All that fit the chip, the most promising first. Each has three stages if L1 holds them, and else two."""
    item_bytes = to_dtype(dtype).bits / 8
    tilings = [
        Tiling(m, n, k, 3 if 3 * (m + n) * k * item_bytes <= chip.l1_bytes else 2, parts)
        for m, n, k in _fitting_tiles(M, N, K, item_bytes, chip)
        for parts in (_SPLITS if may_split else (1,))
    ]
    return sorted(tilings, key=lambda tiling: _rough_us(M, N, K, tiling, item_bytes, chip, trans_b))


def _fitting_tiles(M: int, N: int, K: int, item_bytes: float, chip: Chip) -> Iterator[tuple[int, int, int]]:
    """Each result tile that L0C holds, at the two greatest depths of which L1 holds two stages."""

    def useful(sides: Sequence[int], size: int) -> list[int]:
        return [side for at, side in enumerate(sides) if at == 0 or sides[at - 1] < size]

    for m, n in itertools.product(useful(_HEIGHTS, M), useful(_WIDTHS, N)):
        depths = [k for k in useful(_DEPTHS, K) if 2 * (m + n) * k * item_bytes <= chip.l1_bytes]
        yield from ((m, n, k) for k in depths[:-3:-1] if m * n * 4 <= chip.l0c_bytes)


def _rough_us(M: int, N: int, K: int, tiling: Tiling, item_bytes: float, chip: Chip, trans_b: bool) -> float:
    """A quick guess at a matmul's time, good enough to rank tilings."""
    m, n, k, _, parts = tiling

    def load_cycles(rows: int, columns: int) -> float:
        request = min(columns * item_bytes, _REQUEST_BYTES)  # short rows are bound by latency
        return rows * columns * item_bytes / (chip.l2_read_rate * request / _REQUEST_BYTES)

    tiles = math.ceil(M / m) * math.ceil(N / n)
    blocks, iterations = tiles * parts, math.ceil(K / (k * parts))
    loads = load_cycles(min(m, M), k) + (load_cycles(n, k) if trans_b else load_cycles(k, n))
    iteration_cycles = max(m * n * k * item_bytes / _CUBE_BYTES_A_CYCLE, loads * _PORT_SHARING) + _STEP_CYCLES
    block_cycles = iterations * iteration_cycles + m * n / 32  # the second term stores the result
    core_cycles = math.ceil(blocks / chip.cube_cores) * block_cycles + loads
    hbm_cycles = (M + N) * K * item_bytes / (chip.hbm_rate * min(2 * blocks, chip.cube_cores))
    matmul_us = (max(core_cycles, hbm_cycles) + core_cycles / 8) / chip.clock_mhz
    if parts == 1:
        return matmul_us
    partial_sum_bytes = math.ceil(tiles / chip.cube_cores) * parts * m * n * 4
    return matmul_us + (_SUMMING_US + partial_sum_bytes / chip.l2_read_rate / chip.clock_mhz)


def tunable_defaults(function: Callable[..., Any]) -> dict[str, int]:
    """The factory's tile sizes and stage counts, known by their names, with their default values."""
    return {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if type(parameter.default) is int and parameter.default > 0 and _TUNABLE_NAME.match(name)
    }


def _neighbours(name: str, default: int) -> list[int]:
    if name.endswith("stages"):
        return list(dict.fromkeys((default, 2, 3, 4)))
    return [default, default * 2, *([default // 2] if default % 2 == 0 else [])]


def around_defaults(function: Callable[..., Any]) -> list[Config]:
    """Halves and doubles of the factory's own tile sizes, and nearby stage counts; the fewest changes first."""
    choices = {name: _neighbours(name, default) for name, default in tunable_defaults(function).items()}
    if not choices:
        raise ValueError(
            f"configs is needed: {function.__name__} has no parameter with an integer default whose name starts "
            "with block, tile or rows, or ends with stages"
        )
    configs = combinations(**choices)
    configs.sort(key=lambda config: sum(value != choices[name][0] for name, value in config.items()))
    return configs[:_MOST_NEIGHBOURS]
