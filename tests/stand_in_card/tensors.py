"""Torch tensors on the stand-in card. Torch's operations on them are queued on the current stream."""

import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from stand_in_card.device import DEVICE_OFFSET, CardError
from tilewright import layouts

ND, NZ = 2, 29  # torch_npu's numbers for storage formats
aten = torch.ops.aten
_UNINITIALISED = {aten.empty_like, aten.new_empty, aten.new_empty_strided}


class Device(str):
    """In place of `torch.device("npu:0")`, which only a real plug-in can make."""

    type, index = "npu", 0


DEVICE = Device("npu:0")


def is_npu(device):
    return isinstance(device, str) and device.partition(":")[0] == "npu"


class Storage:
    """A block from torch's allocator. Once no tensor holds it, it is freed in the order of its own stream.

    A block that was allocated during a capture belongs to the graph, and stays.
    """

    def __init__(self, card, size, format=ND):
        self.card, self.block, self.format = card, card.allocate(size), format
        card.calls["torch.empty"] += 1
        if not card.stream.graph:
            weakref.finalize(self, card.stream.enqueue, self.block.free).atexit = False


class CardTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_npu, is_cpu = DEVICE, True, False

    def __new__(cls, values, memory):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, **layout)
        tensor._values, tensor.memory = values, memory
        return tensor

    @classmethod
    def empty_as(cls, card, model, format=ND):
        """With the shape, strides and type of a host or meta tensor."""
        span = 1 + sum((size - 1) * step for size, step in zip(model.shape, model.stride(), strict=True))
        memory = Storage(card, span * model.element_size() if model.numel() else 0, format)
        with torch.inference_mode(False):
            values = memory.block.bytes.view(model.dtype).as_strided(model.shape, model.stride())
        return cls(values, memory)

    @classmethod
    def from_host(cls, card, tensor):
        return cls.empty_as(card, torch.empty_like(tensor, device="meta")).copy_(tensor)

    def __repr__(self):
        return f"CardTensor({tuple(self.shape)}, {self.dtype})"

    def data_ptr(self):
        return self._values.data_ptr() + DEVICE_OFFSET if self.numel() else 0

    def cpu(self):
        self.memory.card.stream.synchronize()
        self.memory.card.calls["transfer"] += 1
        return _row_major(self).clone()

    def item(self):
        return self.cpu().item()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **_):
        raise CardError("the host reads device memory")

    def to(self, *args, device=None, **keywords):
        if args and isinstance(args[0], (str, torch.device)):
            device, *args = args
        moved = self if device is None or is_npu(device) else self.cpu()
        return torch._C.TensorBase.to(moved, *args, **keywords)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
            return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if func.is_view or func is aten._unsafe_view.default:
            with torch.inference_mode(False):
                views = func(args[0]._values, *args[1:], **kwargs)
            with torch.inference_mode(args[0].is_inference()):
                return tree_map_only(torch.Tensor, lambda view: cls(view, args[0].memory), views)
        if func is aten.copy_.default and not isinstance(args[0], cls):
            return args[0].copy_(args[1].cpu())
        _require_device_operation(func, operands)
        return _enqueue(next(each for each in operands if isinstance(each, cls)).memory.card, func, args, kwargs)


def _require_device_operation(func, operands):
    is_indexing = "index" in func.__name__
    has_mask = any(each.dtype is torch.bool for each in operands[1:])
    shaped_by_data = torch.Tag.dynamic_output_shape in func.tags and (has_mask or not is_indexing)
    if shaped_by_data or torch.Tag.data_dependent_output in func.tags:
        raise CardError(f"the host reads device memory, in {func}")
    if torch.Tag.inplace_view in func.tags:
        raise NotImplementedError(f"the stand-in card has no {func}")
    on_host = [each for each in operands if not isinstance(each, CardTensor) and each.dim()]
    if on_host and not is_indexing and func is not aten.copy_.default:
        raise CardError(f"{func} is given tensors on both the card and the host")


def _enqueue(card, func, args, kwargs):
    """Allocates an operation's results now, and leaves its work to the stream."""
    kwargs = {name: value for name, value in kwargs.items() if name not in ("device", "pin_memory")}
    if func._schema.is_mutable:
        results, fresh = kwargs.get("out", args[0]), []
    else:
        meta_args, meta_kwargs = tree_map_only(torch.Tensor, _meta, (args, kwargs))
        results = tree_map_only(torch.Tensor, lambda it: CardTensor.empty_as(card, it), func(*meta_args, **meta_kwargs))
        fresh = [result._values for result in tree_leaves(results)]
    if func.overloadpacket in _UNINITIALISED:
        return results
    blocks = [leaf.memory.block for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, CardTensor)]
    held_args, held_kwargs = tree_map_only(torch.Tensor, _held, (args, kwargs))

    def task():
        for block in blocks:
            block.require_live()
        with torch.inference_mode():
            given_args, given_kwargs = tree_map_only(_Fractals, _Fractals.unpack, (held_args, held_kwargs))
            for result, values in zip(fresh, tree_leaves(func(*given_args, **given_kwargs)), strict=False):
                result.copy_(values)

    card.calls["torch operation"] += 1
    card.stream.enqueue(task)
    return results


def _meta(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _held(tensor):
    """What a queued task keeps of an operand. It does not keep the allocator from freeing a block."""
    if not isinstance(tensor, CardTensor):
        return tensor.detach().clone()
    return _Fractals(tensor) if tensor.memory.format == NZ else tensor._values


def _row_major(tensor):
    return _Fractals(tensor).unpack() if tensor.memory.format == NZ else tensor._values


class _Fractals:
    """A view of a storage in the NZ format. Its shape and strides are those that it would have if it were row-major."""

    def __init__(self, tensor):
        self._view, self._packed, self._shape = tensor._values, tensor.memory.packed, tensor.memory.shape

    def unpack(self):
        plain = layouts.unpack_nz(self._packed)[..., : self._shape[-2], : self._shape[-1]].contiguous()
        return plain.as_strided(self._view.shape, self._view.stride(), self._view.storage_offset())


def format_cast(tensor, format):
    """As `torch_npu.npu_format_cast`. Formats other than NZ are only named, and keep their bytes in order."""
    card, values = tensor.memory.card, tensor.cpu().contiguous()
    stored = layouts.pack_nz(values) if format == NZ else values
    whole = CardTensor.empty_as(card, stored, format)
    whole._values.copy_(stored)
    whole.memory.packed, whole.memory.shape = whole._values, values.shape
    return CardTensor(whole._values.as_strided(values.shape, values.stride()), whole.memory)
