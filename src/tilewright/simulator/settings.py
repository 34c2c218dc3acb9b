"""The text that tells the core which chip to be, and how to run."""

from __future__ import annotations

from tilewright.chips import Chip

_CHIP_FIGURES = (
    "arch",
    "cube_cores",
    "vector_cores",
    "ub_bytes",
    "l1_bytes",
    "l0a_bytes",
    "l0b_bytes",
    "l0c_bytes",
    "bias_table_bytes",
)


def machine_settings(chip: Chip, **options: bool | int | str) -> str:
    """The argument of `tw_open` and `tw_configure`. `native/options.h` describes the options."""
    words = {"soc_name": chip.name, **{name: getattr(chip, name) for name in _CHIP_FIGURES}, **options}
    return " ".join(f"{name}={_word(value)}" for name, value in words.items())


def _word(value: bool | int | str) -> str:
    return "".join(value.split()) if isinstance(value, str) else str(int(value))
