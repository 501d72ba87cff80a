"""What workers send each other, as MessagePack.

The receiver says which type it expects, and a message only fills in that type's fields. It names
no class and no function, so, unlike a pickle, it cannot run code.
"""

from functools import cache
from typing import Any, TypeAlias, get_origin

import msgspec
import numpy as np
import torch

Message: TypeAlias = bytes | bytearray | memoryview

_NUMBER_KINDS = "biuf"  # of NumPy's dtypes: all that hold no pointer


def encode(value: object) -> bytearray:
    """Takes dataclasses, containers, tensors and arrays."""
    msgspec.msgpack.Encoder(enc_hook=_to_builtins).encode_into(value, data := bytearray())
    return data


def decode(data: Message, expected: Any) -> Any:
    """Raises `msgspec.DecodeError` if the data is not of the expected type. Tensors come on the
    CPU."""
    return _decoder(expected).decode(data)


@cache
def _decoder(expected: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(expected, dec_hook=_from_builtins)


def _to_builtins(value: object) -> object:
    match value:
        case torch.Tensor():
            return _to_builtins(value.numpy(force=True))
        case np.ndarray() if value.dtype.kind in _NUMBER_KINDS:
            return value.dtype.str, value.shape, value.ravel().view(np.uint8).data
        case np.number() | np.bool_():
            return value.item()
    raise NotImplementedError(f"a {type(value).__name__} cannot be sent to another worker")


def _from_builtins(expected: Any, value: Any) -> object:
    kind = get_origin(expected) or expected
    if kind is np.ndarray or kind is torch.Tensor:
        dtype, shape, data = value
        if np.dtype(dtype).kind not in _NUMBER_KINDS:
            raise ValueError(f"expected an array of numbers, got {dtype}")
        array = np.frombuffer(data, dtype).reshape(shape).copy()
        return torch.from_numpy(array) if kind is torch.Tensor else array
    raise NotImplementedError(f"a {expected} cannot come from another worker")
