"""Registering a kernel with `torch.library`, so that autograd and `torch.compile` see one ordinary operator."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tilewright.ir.algebra import ZERO, as_int, stride_of
from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import BOOL
from tilewright.ir.expr import Const, Expr, Op, Sum, Var
from tilewright.ir.visit import substitute

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel

REGISTERED: set[str] = set()  # the names of the operators that only launch kernels
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


def register_torch_op(name: str, kernel: Kernel, backward: Any = None) -> Any:
    """Makes `kernel` the operator `"namespace::name"`, and returns it. It is also `torch.ops.namespace.name`.

    `backward`, a kernel or a function, takes the gradient of each output and then the operator's arguments, and gives
    the gradient of each floating-point tensor among those.
    """
    if not isinstance(name, str) or len(parts := name.split("::")) != 2 or not all(map(str.isidentifier, parts)):
        raise ValueError(f'name must have the form "namespace::operator", not {name!r}')
    if not hasattr(kernel, "signature"):
        raise TypeError(f"kernel must be a compiled Kernel, not {type(kernel).__name__}; call its factory first")
    if kernel.signature.follows_pointers:
        raise ValueError("a kernel that follows pointers cannot be an operator, which must declare all its tensors")
    inputs, outputs = kernel.signature.inputs, kernel.signature.outputs
    mutated = [at for at, param in enumerate(inputs) if param in kernel.signature.written]
    if backward is not None and (mutated or not outputs):
        raise ValueError("a kernel with a backward must return its results through out_idx, and write no input")

    in_place = {*mutated, *(at for at, param in enumerate(inputs) if isinstance(param, Buffer) and param.strides)}

    def launch(*args: Any) -> Any:
        dense = [x.contiguous() if torch.is_tensor(x) and at not in in_place else x for at, x in enumerate(args)]
        results = kernel(*dense)
        return _returned(
            [torch.as_tensor(x) for x in (results if isinstance(results, list) else [results])[: len(outputs)]]
        )

    def shapes_only(*args: Any) -> Any:
        sizes, device = _sizes(inputs, args), next((x.device for x in args if torch.is_tensor(x)), "cpu")
        return _returned([_empty(param, sizes, device) for param in outputs])

    declared = ", ".join(f"{_schema_type(param, at, at in mutated)} arg{at}" for at, param in enumerate(inputs))
    schema = f"({declared}) -> {'Tensor' if len(outputs) == 1 else '(' + ', '.join(['Tensor'] * len(outputs)) + ')'}"
    op = torch.library.custom_op(name, launch, mutates_args=[f"arg{at}" for at in mutated], schema=schema)
    op.register_fake(shapes_only)
    REGISTERED.add(name)
    if backward is not None:
        is_kernel = hasattr(backward, "signature")
        _register_backward(op, inputs, register_torch_op(f"{name}_backward", backward) if is_kernel else backward)
    return op


def _returned(tensors: list[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors) or None


def _schema_type(param: Buffer | Var, at: int, is_mutated: bool) -> str:
    if isinstance(param, Buffer):
        return f"Tensor(a{at}!)" if is_mutated else "Tensor"
    return "float" if param.dtype.is_float else "bool" if param.dtype is BOOL else "SymInt"


def _packing(param: Buffer) -> int:
    return max(8 // param.dtype.bits, 1)


def _sizes(inputs: Sequence[Buffer | Var], args: Sequence[Any]) -> dict[Expr, Any]:
    """Each symbol in terms of the arguments' sizes, which may themselves be symbolic."""
    found: dict[Expr, Any] = {}
    for param, arg in zip(inputs, args, strict=True):
        if isinstance(param, Buffer):
            shape = (*arg.shape[:-1], *(size * _packing(param) for size in arg.shape[-1:]))
            for size, actual in zip(param.shape, shape, strict=False):
                for var in size.variables if len(size.variables) == 1 else ():
                    if (step := as_int(stride_of(size, var) or ZERO)) and (size is var or var not in found):
                        found[var] = actual if size is var else (actual - int(substitute(size, {var: ZERO}).lo)) // step
    return found


def _evaluate(size: Expr, sizes: dict[Expr, Any]) -> Any:
    match size:
        case Const(value):
            return value
        case Sum(terms, constant):
            return sum((_evaluate(term, sizes) * scale for term, scale in terms), constant)
        case Op(name, args) if name in _ON_SIZES:
            return _ON_SIZES[name](*(_evaluate(arg, sizes) for arg in args))
    if size not in sizes:
        raise ValueError(f"the size {size} of an output cannot be inferred from the shapes of the inputs")
    return sizes[size]


def _empty(param: Buffer, sizes: dict[Expr, Any], device: Any) -> Any:
    shape = [_evaluate(size, sizes) for size in param.shape]
    if _packing(param) > 1:
        return torch.empty([*shape[:-1], (shape[-1] + 1) // 2], dtype=torch.uint8, device=device)
    return torch.empty(shape, dtype=getattr(torch, param.dtype.name, torch.uint8), device=device)


def _register_backward(op: Any, params: Sequence[Buffer | Var], backward: Callable[..., Any]) -> None:
    tensors = [at for at, param in enumerate(params) if isinstance(param, Buffer)]
    differentiable = [at for at in tensors if params[at].dtype.is_float]

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*(inputs[at] for at in tensors))
        ctx.scalars = {at: value for at, value in enumerate(inputs) if at not in tensors}

    def gradients(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        args = {**ctx.scalars, **dict(zip(tensors, ctx.saved_tensors, strict=True))}
        results = backward(*incoming, *(args[at] for at in range(len(params))))
        results = results if isinstance(results, (tuple, list)) else [results]
        if len(results) != len(differentiable):
            raise ValueError(
                f"backward gave {len(results)} gradients, for {len(differentiable)} floating-point tensors"
            )
        return tuple(map(dict(zip(differentiable, results, strict=True)).get, range(len(params))))

    op.register_autograd(gradients, setup_context=remember)
