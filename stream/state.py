"""State as it is saved: nested dictionaries of tensors and JSON values, never a pickle."""

import json
from typing import Any, TypeAlias

import numpy as np
import safetensors.torch
import torch

State: TypeAlias = dict[str, Any]
"""Names of our own choosing, to tensors, arrays, JSON values, or dictionaries and lists of them."""


def pack(state: State) -> bytes:
    """One safetensors file: every tensor, and the JSON that says where each belongs."""
    tensors: dict[str, torch.Tensor] = {}

    def set_aside(value: torch.Tensor | np.ndarray[Any, Any]) -> dict[str, str]:
        name, is_tensor = str(len(tensors)), isinstance(value, torch.Tensor)
        tensor = value.detach() if isinstance(value, torch.Tensor) else torch.tensor(value)
        tensors[name] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"$tensor" if is_tensor else "$array": name}

    outline = json.dumps(state, default=set_aside).encode()
    tensors["outline"] = torch.frombuffer(bytearray(outline), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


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
