"""Lists of configurations to try."""

from __future__ import annotations

import inspect
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from tilewright.chips import Chip, get_chip
from tilewright.frontend.scalars import to_dtype

Config = dict[str, Any]

_SIDES = (16, 32, 64, 96, 128, 192, 256, 512)
_DEPTHS = (32, 64, 128, 256, 512, 1024)
_MOST_NEIGHBOURS = 64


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
) -> list[Config]:
    """Up to `limit` tilings that fit the chip with two stages, the most promising first.

    They are under the factory's own `names` for the three sides. A fourth name is given the number of stages.
    """
    if min(M, N, K, limit) < 1 or len(names) not in (3, 4):
        raise ValueError(f"M, N, K and limit must be positive, and names must hold 3 or 4 names, not {len(names)}")
    target, item = get_chip(chip), to_dtype(dtype).bits / 8

    def useful(sides: Sequence[int], size: int) -> list[int]:
        return [side for at, side in enumerate(sides) if at == 0 or sides[at - 1] < size]

    def cycles(tile: tuple[int, int]) -> float:
        """A rough time for one step along K of the slowest core: its products, or its loads if they take longer."""
        m, n = tile
        waves = math.ceil(math.ceil(M / m) * math.ceil(N / n) / target.cube_cores)
        return waves * max(m * n * item / 8192, (min(m, M) + min(n, N)) * item / target.l2_read_rate)

    faces = itertools.product(useful(_SIDES, M), useful(_SIDES, N))
    tilings = []
    for m, n in sorted((face for face in faces if math.prod(face) * 4 <= target.l0c_bytes), key=cycles):
        fitting = [k for k in useful(_DEPTHS, K) if 2 * (m + n) * k * item <= target.l1_bytes]
        for k in fitting[:-3:-1]:
            stages = max(2, min(3, int(target.l1_bytes // ((m + n) * k * item))))
            tilings.append(dict(zip(names, (m, n, k, stages), strict=False)))
    return tilings[:limit]


def around_defaults(function: Callable[..., Any], given: Collection[str]) -> list[Config]:
    """Halves and doubles of the factory's own tile sizes, and nearby stage counts; the fewest changes first."""
    choices: dict[str, list[int]] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        default = parameter.default
        if name in given or type(default) is not int or default < 1:
            continue
        if name.endswith("stages"):
            choices[name] = list(dict.fromkeys((default, 2, 3, 4)))
        elif re.match(r"block|tile|rows", name, re.IGNORECASE):
            choices[name] = [default, default * 2, *([default // 2] if default % 2 == 0 else [])]
    if not choices:
        raise ValueError(
            f"configs is needed: {function.__name__} has no free parameter with an integer default whose name starts "
            "with block, tile or rows, or ends with stages"
        )
    configs = combinations(**choices)
    configs.sort(key=lambda config: sum(value != choices[name][0] for name, value in config.items()))
    return configs[:_MOST_NEIGHBOURS]
