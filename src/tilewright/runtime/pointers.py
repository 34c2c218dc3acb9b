"""The memory behind a call's pointers, which the simulator and the reference interpreter must be told about.

A card's allocator knows which addresses are in use. Here that is known of the arrays that were passed in place of
addresses, and of every torch tensor that is alive. No other address is ever touched: using one is a finding.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import INT64, UINT64
from tilewright.ir.expr import Var
from tilewright.runtime.arrays import Array, to_array
from tilewright.runtime.gradients import is_torch

_LOWEST_ADDRESS = 1 << 16


def may_hold_addresses(param: Buffer | Var) -> bool:
    return param.dtype in (INT64, UINT64)


def with_addresses(given: Mapping[Buffer | Var, Any]) -> tuple[dict[Buffer | Var, Any], dict[str, Array]]:
    """The arguments with an address for each array that stands for one, and those arrays by name."""
    arguments, pointees = dict(given), {}
    for param, value in given.items():
        if isinstance(param, Var) and may_hold_addresses(param) and getattr(value, "ndim", 0) > 0:
            pointees[param.name] = _pointee(value, param.name)
            arguments[param] = pointees[param.name].address
        elif isinstance(param, Buffer) and may_hold_addresses(param) and isinstance(value, (list, tuple)):
            listed = {(name := f"{param.name}[{at}]"): _pointee(each, name) for at, each in enumerate(value)}
            table = np.array([array.address for array in listed.values()], param.dtype.name)
            arguments[param] = (
                sys.modules["torch"].from_numpy(table).to(value[0].device) if value and is_torch(value[0]) else table
            )
            pointees |= listed
    return arguments, pointees


def _pointee(value: Any, name: str) -> Array:
    array = to_array(value, name)
    if min(array.data.strides, default=0) < 0:
        raise ValueError(f"{name} runs backwards in memory, so its address does not say where it lies; pass a copy")
    return array


def find_pointees(addresses: Mapping[str, np.ndarray], known: Mapping[str, Array]) -> dict[str, Array]:
    """The known arrays, and the storage of each live torch tensor that one of the other addresses lies in."""
    found = dict(known)
    wanted = {int(at): name for name, table in addresses.items() for at in np.unique(table[table >= _LOWEST_ADDRESS])}
    missing = np.array(sorted(at for at in wanted if not any(_holds(it, at) for it in known.values())), np.uint64)
    for storage in _live_storages() if missing.size else ():
        first, size = storage.data_ptr(), storage.nbytes()
        place = np.searchsorted(missing, np.uint64(first))
        if place < missing.size and (address := int(missing[place])) < first + size:
            data = bytes_at(first, first + size)
            found[f"the tensor at {address:#x} in {wanted[address]}"] = Array(storage, "uint8", data)
    return found


def bytes_at(first: int, stop: int) -> np.ndarray:
    """The memory between two addresses, which the caller knows to be in use."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * (stop - first)).from_address(first))


def _holds(array: Array, address: int) -> bool:
    return 0 <= address - array.address < array.size_bytes


def _live_storages() -> Iterator[Any]:
    if (torch := sys.modules.get("torch")) is None:
        return
    for tensor in [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]:
        try:
            if (storage := tensor.untyped_storage()).device.type == "cpu" and storage.data_ptr():
                yield storage
        except (RuntimeError, NotImplementedError):  # it has no memory of its own
            continue
