"""The inputs that a package's session program tries, and the outputs that the reference interpreter gives for them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.codegen.names import string_literal
from tilewright.ge.describe import attribute_kind, ge_type, port_names
from tilewright.ge.interface import Variant
from tilewright.ir.dtypes import DType
from tilewright.runtime.arrays import stored_as
from tilewright.runtime.parameters import made_up_argument

_DEFAULTS = {"size": 131, "Int": 1, "Bool": 1, "Float": 0.5}
_TOLERANCE = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}  # by the coarsest float among the tensors


def write_cases(variants: Sequence[Variant], given: Mapping[str, Sequence[float]], folder: Path) -> Iterator[str]:
    """Writes the data, and gives an initialiser of `Case` in session.cpp for each dtype and set of sizes.

    The n-th case takes the n-th value given for each name, or its last.
    """
    names = [it.name for it in (*variants[0].sizes, *variants[0].attributes)]
    if unknown := given.keys() - names:
        raise ValueError(f"the kernel has no size {min(unknown)}; it has {', '.join(names) or 'none'}")
    for variant in variants:
        for number in range(max(map(len, given.values()), default=1)):
            values: dict[str, Any] = {size.name: _DEFAULTS["size"] for size in variant.sizes}
            values |= {it.name: _DEFAULTS[attribute_kind(it)] for it in variant.attributes}
            values |= {name: tried[min(number, len(tried) - 1)] for name, tried in given.items()}
            yield _write_case(variant, values, folder, f"{variant.name}_{number}")


def _write_case(variant: Variant, values: dict[str, Any], folder: Path, stem: str) -> str:
    shapes, names = variant.signature.bind_sizes(values).shapes, port_names(variant)
    kernel, rng = variant.kernel(), np.random.default_rng(0)
    attributes = {it.name: values[it.name] for it in variant.attributes}
    for lowest in (-1.0, 0.125):  # positive inputs, if the kernel has no value for negative ones
        inputs = {tensor: _random(tensor.dtype, shapes[tensor], lowest, rng) for tensor in variant.inputs}
        with np.errstate(all="ignore"):
            result = kernel.reference(**{tensor.name: array for tensor, array in inputs.items()}, **attributes)
        outputs = dict(zip(variant.signature.outputs, result if isinstance(result, list) else [result], strict=True))
        if all(np.isfinite(array.astype(np.float32)).all() for array in outputs.values()):
            break
    groups = []
    for arrays in (inputs, outputs):
        ports = []
        for tensor, array in arrays.items():
            file = f"{stem}_{names[tensor]}.bin"
            (folder / file).write_bytes(array.tobytes())
            dims = ", ".join(map(str, shapes[tensor]))
            ports.append(f'{{"{names[tensor]}", ge::{ge_type(tensor.dtype)}, {{{dims}}}, "{file}"}}')
        groups.append(f"{{{', '.join(ports)}}}")
    c_types = {"Float": "float", "Int": "int64_t", "Bool": "bool"}
    settings = "".join(
        f'op.SetAttr("{names[it]}", {c_types[attribute_kind(it)]}({values[it.name]})); ' for it in variant.attributes
    )
    title = " ".join([variant.dtype, *(f"{name}={value}" for name, value in values.items())]).strip()
    tolerance = max(_TOLERANCE.get(tensor.dtype.name, 0) for tensor in variant.tensors)
    fields = [f"{string_literal(title)}, {tolerance}", *groups, f"[](ge::Operator& op) {{ {settings}}}"]
    return "    {" + ",\n     ".join(fields) + "},"


def _random(dtype: DType, shape: Sequence[int], lowest: float, rng: np.random.Generator) -> np.ndarray:
    if dtype.bits == 4:
        return rng.integers(0, 256, stored_as(dtype, shape)[1], np.uint8)
    values = rng.uniform(lowest, 1, shape) if dtype.is_float else rng.integers(0, 4, shape)
    return made_up_argument(np.asarray(values), dtype)
