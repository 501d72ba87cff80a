"""State as it is saved: nested dictionaries of tensors and JSON values, never a pickle."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from numpy.typing import NDArray

State: TypeAlias = dict[str, Any]
"""Names of our own choosing, to tensors, arrays, JSON values, or dictionaries and lists of them."""


def pack(state: State) -> bytes:
    """One safetensors file: every tensor, and the JSON that says where each belongs."""
    return safetensors.numpy.save(_flatten(state))


def pack_into(path: Path, state: State) -> None:
    """The same, with no copy in memory and without holding Python's global lock."""
    safetensors.numpy.save_file(_flatten(state), path)


def unpack(data: bytes) -> State:
    """The state that `pack` was given, with its tensors on the CPU."""
    tensors = safetensors.torch.load(data)

    def put_back(value: dict[str, Any]) -> Any:
        match value:
            case {"$tensor": name}:
                return tensors[name]
            case {"$array": name}:
                return tensors[name].numpy()
        return value

    return json.loads(tensors["outline"].numpy().tobytes(), object_hook=put_back)


def _flatten(state: State) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}

    def set_aside(value: torch.Tensor | NDArray[Any]) -> dict[str, str]:
        name, is_tensor = str(len(arrays)), isinstance(value, torch.Tensor)
        array = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
        arrays[name] = np.asarray(array, order="C")
        return {"$tensor" if is_tensor else "$array": name}

    outline = json.dumps(state, default=set_aside).encode()
    return arrays | {"outline": np.frombuffer(outline, np.uint8)}
