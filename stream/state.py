"""Saves state as safetensors. Nothing is pickled, so loading a file cannot run code."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
import torch
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

State: TypeAlias = dict[str, Any]
"""A dictionary whose values are tensors, NumPy arrays, JSON values, or dictionaries and lists of
those. The keys come from the code, never from users' data."""


def pack(state: State) -> bytes:
    """Serialises a state as one safetensors file.

    The file holds each tensor and array, and a JSON outline that says where each belongs.

    Args:
        state: Nested dictionaries and lists of tensors, NumPy arrays and JSON values, such as
            `Engine.state()` returns. The tensors may have any shape, and be on any device.

    Returns:
        The file's bytes, which `unpack` reads.

    Raises:
        TypeError: If the state holds any other object.

    Example:
        >>> import safetensors.torch, torch
        >>> from eddywatch.stream.state import pack
        >>> data = pack({"window": 7, "weights": torch.ones(2, 3)})
        >>> safetensors.torch.load(data)["0"].shape
        torch.Size([2, 3])
    """
    return safetensors.numpy.save(_flatten(state))


def pack_into(path: Path, state: State) -> None:
    """Writes what `pack` returns to `path`, without a copy in memory or holding the GIL."""
    safetensors.numpy.save_file(_flatten(state), path)


def unpack(data: bytes) -> State:
    """Reads back a state that `pack` serialised.

    Args:
        data: The bytes that `pack` returned.

    Returns:
        The state. Its tensors are on the CPU, and its tuples have become lists.

    Raises:
        safetensors.SafetensorError: If `data` is not a safetensors file.

    Example:
        >>> import torch
        >>> from eddywatch.stream.state import pack, unpack
        >>> unpack(pack({"window": 7, "counts": {"sent": torch.tensor([3, 1])}}))
        {'window': 7, 'counts': {'sent': tensor([3, 1])}}
    """
    return assemble(safetensors.numpy.load(data))


def assemble(arrays: dict[str, NDArray[Any]]) -> State:
    """The state that was packed as these arrays. It copies none."""

    def put_back(value: dict[str, Any]) -> Any:
        match value:
            case {"$tensor": name}:
                return torch.from_numpy(arrays[name])
            case {"$array": name}:
                return arrays[name]
            case {"$records": name, "fields": fields}:
                return arrays[name].view(descr_to_dtype(_as_descr(fields)))
        return value

    return json.loads(arrays["outline"].tobytes(), object_hook=put_back)


def _as_descr(fields: Any) -> Any:
    """NumPy's description of a record's fields, with the tuples that JSON has made lists."""
    if isinstance(fields, str):
        return fields
    return [(name, _as_descr(kind), *map(tuple, shape)) for name, kind, *shape in fields]


def _flatten(state: State) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}

    def set_aside(value: torch.Tensor | NDArray[Any]) -> dict[str, Any]:
        name, is_tensor = str(len(arrays)), isinstance(value, torch.Tensor)
        array = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
        arrays[name] = array = np.asarray(array, order="C")
        if array.dtype.hasobject:
            raise TypeError(
                f"expected tensors, arrays of numbers and JSON values, got {type(value).__name__}"
            )
        if array.dtype.names:
            arrays[name] = array.view(np.uint8)
            return {"$records": name, "fields": dtype_to_descr(array.dtype)}
        return {"$tensor" if is_tensor else "$array": name}

    outline = json.dumps(state, default=set_aside).encode()
    return arrays | {"outline": np.frombuffer(outline, np.uint8)}
