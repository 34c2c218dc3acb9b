"""What every pass is given beside the kernel: the chip, the user's switches, and a place to say what it did."""

from __future__ import annotations

import difflib
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright.chips import Chip
from tilewright.errors import Span

# How often a pass may try something out on the whole kernel. Without a limit, its time would grow quadratically.
MAX_TRIALS = 16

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
    "tilewright.advise": "advise",
    "tilewright.fast_math": "fast_math",
    "tl.enable_fast_math": "fast_math",
}


@dataclass(frozen=True, slots=True)
class PassConfig:
    """The switches of `pass_configs`."""

    auto_sync: bool = True
    auto_cv_combine: bool = True
    auto_cross_core_sync: bool = True
    memory_planning: bool = True
    unguarded_elements: bool = False
    reschedule: bool = True
    merge_tiles: bool = True
    half_handoffs: bool = False
    advise: bool = True
    fast_math: bool = False
    split_k: int = 1

    @classmethod
    def parse(cls, pass_configs: Mapping[Any, Any] | None) -> PassConfig:
        """Read `pass_configs`. TileLang's and TVM's other keys steer passes that we do not have, and are ignored."""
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
            elif name.startswith("tl.ascend_") or not name.startswith(("tl.", "tir.", "cuda.")):
                near = difflib.get_close_matches(name, [*_SWITCHES, _SPLIT_K], n=1, cutoff=0)
                raise ValueError(f"pass_configs has the unknown key {name!r}; did you mean {near[0]!r}?")
        return cls(**chosen)


@dataclass(frozen=True, slots=True)
class Remark:
    message: str
    span: Span | None = None


@dataclass(slots=True)
class Context:
    """One attempt at lowering a kernel. If its buffers do not fit, the next attempt is given less memory to spend."""

    chip: Chip
    config: PassConfig = PassConfig()
    scratch_bytes: int = 64 * 1024  # UB that the temporaries of one operation may take; larger work goes in strips
    thrift: int = 0  # 0 spends memory freely on speed; each step gives up more
    reserve_bytes: int = 8 * 1024  # UB that is kept back for temporaries when tiles are given further slots
    is_large: bool | None = None  # whether the problem, as it was written, is worth rescheduling
    in_cube_groups: bool = False  # a phase that runs on the Vector cores of another phase's blocks
    warnings: list[Remark] = field(default_factory=list)  # issued once an attempt succeeds
    decisions: list[Remark] = field(default_factory=list)  # what was done or declined, and why

    def warn(self, message: str, span: Span | None) -> None:
        self.warnings.append(Remark(message, span))

    def explain(self, message: str, span: Span | None) -> None:
        self.decisions.append(Remark(message, span))
