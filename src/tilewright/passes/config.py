"""The switches of `pass_configs`."""

from __future__ import annotations

import difflib
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright.passes.budgets import Budget
from tilewright.target.pipes import CROSS_CORE_IDS, EVENT_IDS

_SPLIT_K = "tilewright.split_k"
_SWITCHES = {
    "tl.ascend_auto_sync": "auto_sync",
    "tl.ascend_auto_cv_combine": "auto_cv_combine",
    "tl.ascend_auto_cross_core_sync": "auto_cross_core_sync",
    "tl.ascend_memory_planning": "memory_planning",
    "tl.disable_safe_memory_legalize": "unguarded_elements",
    "tilewright.reschedule": "reschedule",
    "tilewright.merge_tiles": "merge_tiles",
    "tilewright.half_handoffs": "half_handoffs",
    "tilewright.registers": "registers",
    "tilewright.advise": "advise",
    "tilewright.fast_math": "fast_math",
    "tl.enable_fast_math": "fast_math",
}


@dataclass(frozen=True, slots=True)
class Thresholds:
    """Where the passes change course. The fuzzer lowers them, so that small kernels take the paths of large ones."""

    large_cycles: tuple[int, int] = (8_000, 32_000)  # from which a kernel is large: without matmuls, and with them
    realigned_rows: int = 64  # fewer misaligned rows cost less than their detour through UB
    repacked_loads: int = 4  # of each element, from which a misaligned operand is worth copying whole
    remembered_accesses: int = 64  # of one pipe to one memory; older ones count as touching all that they span
    event_ids: int = EVENT_IDS
    cross_core_ids: int = CROSS_CORE_IDS
    first_budget: Budget = field(default_factory=Budget)


@dataclass(frozen=True, slots=True)
class PassConfig:
    auto_sync: bool = True
    auto_cv_combine: bool = True
    auto_cross_core_sync: bool = True
    memory_planning: bool = True
    unguarded_elements: bool = False
    reschedule: bool = True
    merge_tiles: bool = True
    half_handoffs: bool = False
    registers: bool = True
    advise: bool = True
    fast_math: bool = False
    split_k: int = 1
    thresholds: Thresholds = field(default_factory=Thresholds)

    @classmethod
    def parse(cls, pass_configs: Mapping[Any, Any] | PassConfig | None) -> PassConfig:
        """Read `pass_configs`. TileLang's and TVM's other keys steer passes that we do not have, and are ignored."""
        if isinstance(pass_configs, PassConfig):
            return pass_configs
        if pass_configs is not None and not isinstance(pass_configs, Mapping):
            raise TypeError(f"pass_configs must be a dict, not {type(pass_configs).__name__}")
        chosen: dict[str, Any] = {}
        for key, value in (pass_configs or {}).items():
            name = str(getattr(key, "value", key))
            if name == _SPLIT_K:
                if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= 256:
                    raise ValueError(f"pass_configs[{name!r}] is a number of parts from 1 to 256, not {value!r}")
                chosen["split_k"] = int(value)
            elif name in _SWITCHES:
                if value not in (True, False):
                    raise TypeError(f"pass_configs[{name!r}] must be True or False, not {value!r}")
                chosen[_SWITCHES[name]] = bool(value)
            elif name.startswith("tl.ascend_") or not name.startswith(("tl.", "tir.", "tirx.", "cuda.")):
                near = difflib.get_close_matches(name, [*_SWITCHES, _SPLIT_K], n=1, cutoff=0)
                raise ValueError(f"pass_configs has the unknown key {name!r}; did you mean {near[0]!r}?")
        return cls(**chosen)
