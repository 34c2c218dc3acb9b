"""The C++ that differs between operators: the prototype, and each variant's types, shapes and launch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tilewright.codegen.names import Names, string_literal
from tilewright.codegen.scalars import Scalars, c_type
from tilewright.ge.interface import Variant
from tilewright.ir.algebra import ZERO, as_int, stride_of
from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import BOOL, DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.visit import substitute

_IRREGULAR = {"float32": "FLOAT", "bfloat16": "BF16", "float8_e8m0fnu": "FLOAT8_E8M0", "float4_e2m1fn": "FLOAT4_E2M1"}


def ge_type(dtype: DType) -> str:
    return f"DT_{_IRREGULAR.get(dtype.name, dtype.name.upper())}"


def attribute_kind(attribute: Var) -> str:
    return "Float" if attribute.dtype.is_float else "Bool" if attribute.dtype is BOOL else "Int"


def port_names(variant: Variant) -> dict[Buffer | Var, str]:
    """What the graph calls each input, output and attribute."""
    names = Names()
    ports: list[Buffer | Var] = [*variant.inputs, *variant.signature.outputs, *variant.attributes]
    return {port: names.of(port, port.name) for port in ports}


def prototype(variants: Sequence[Variant]) -> str:
    first, names = variants[0], port_names(variants[0])
    lines = []
    for at, tensor in enumerate([*first.inputs, *first.signature.outputs]):
        types = _list(dict.fromkeys(ge_type(variant.tensors[at].dtype) for variant in variants))
        lines.append(f"    .{'INPUT' if at < len(first.inputs) else 'OUTPUT'}({names[tensor]}, TensorType({types}))")
    lines += [f"    .REQUIRED_ATTR({names[it]}, {attribute_kind(it)})" for it in first.attributes]
    return "\n".join(lines)


def strings(texts: Iterable[str]) -> str:
    return _list(map(string_literal, texts))


def variant_entry(variant: Variant) -> str:
    """An initialiser of `Variant` in op/description.h."""
    sizes = {size: f"s[{at}]" for at, size in enumerate(variant.sizes)}
    scalars = Scalars(sizes.__getitem__, str, on_host=True)

    def extent(value: Expr) -> str:
        unknown = " || ".join(sorted(f"{sizes[size]} < 0" for size in value.variables))
        text = scalars.text(value)
        return f"{unknown} ? -1 : int64_t({text})" if unknown and not isinstance(value, Var) else text

    shapes = _list(f"Dims{_list(map(extent, tensor.shape))}" for tensor in variant.tensors)
    lines = [
        f"{string_literal(variant.name)}, {string_literal(variant.dtype)},",
        f"{_list(f'ge::{ge_type(tensor.dtype)}' for tensor in variant.tensors)},",
        f"{_list(str(tensor.dtype.bits) for tensor in variant.tensors)},",
        "[](const Shapes& in, Dims& s) {",
        *(f"    {line}" for line in _read_sizes(variant, sizes, scalars)),
        "},",
        f"[](const Dims& s) {{ return Shapes{shapes}; }},",
        "[](Library library, uint8_t* const* t, const Dims& s, Context* context) {",
        *(f"    {line}" for line in _launch(variant, sizes)),
        "},",
    ]
    return "\n".join(["        {", *(f"            {line}" for line in lines), "        },"])


def _read_sizes(variant: Variant, sizes: dict[Var, str], scalars: Scalars) -> Iterator[str]:
    """From each dimension that is a size, and then from those that are linear in the one size still missing."""
    dimensions = [
        (extent, f"in[{at}][{axis}]")
        for at, tensor in enumerate(variant.inputs)
        for axis, extent in enumerate(tensor.shape)
    ]
    found = {extent for extent, _ in dimensions if isinstance(extent, Var)}
    for extent, actual in dimensions:
        if isinstance(extent, Var):
            yield f"if ({sizes[extent]} < 0) {sizes[extent]} = {actual};"
    for extent, actual in dimensions * 2:
        if len(missing := extent.variables - found) == 1:
            (size,) = missing
            if step := as_int(stride_of(extent, size) or ZERO):
                needed = [actual, *sorted(sizes[other] for other in extent.variables - missing)]
                value = f"({actual} - ({scalars.text(substitute(extent, {size: ZERO}))})) / {step}"
                yield f"if ({' && '.join(f'{it} >= 0' for it in needed)}) {sizes[size]} = {value};"
                found.add(size)
    if unread := [size.name for size in variant.sizes if size not in found]:
        raise ValueError(f"the size {unread[0]} cannot be read from the shape of any input")


def _launch(variant: Variant, sizes: dict[Var, str]) -> Iterator[str]:
    arguments, scalars = [], []
    if variant.attributes:
        yield "const gert::RuntimeAttrs* attributes = context->GetAttrs();"
    for param in variant.function.kernel.params:
        if isinstance(param, Buffer):
            arguments.append(f"t[{variant.tensors.index(param)}]")
            continue
        value = f"attributes->Get{attribute_kind(param)}({variant.attributes.index(param)})"
        yield f"Require(attributes && {value}, {string_literal(f'the attribute {param.name} is missing')});"
        if attribute_kind(param) == "Int":
            problem = string_literal(f"the attribute {param.name} does not fit in {param.dtype}")
            yield f"Require(int64_t({c_type(param.dtype)}(*{value})) == *{value}, {problem});"
        scalars.append(f"{c_type(param.dtype)}(*{value})")
        arguments.append(scalars[-1])

    def launch(passed: Sequence[str]) -> str:
        workspace = f"WorkspaceSize({', '.join(['library', *passed, *scalars])})"
        return f"Launch({', '.join(['library', 'context', workspace, *arguments, *passed])});"

    if variant.size_parameters:
        still_symbolic = [text for size, text in sizes.items() if size.name not in variant.size_parameters]
        yield f"if (library.fixed_sizes) return {launch(still_symbolic)}"
    yield launch(list(sizes.values()))


def _list(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"
