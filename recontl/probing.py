"""Tries a user's loss or metric on a few samples, to catch mistakes before any training."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

SAMPLES = 13  # in the trial batch: a size that no other axis is likely to have


def takes(loss: Callable, outputs: Tensor, labels: Tensor) -> bool:
    """Whether the loss and its gradient take labels of this type."""
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        try:
            loss(outputs.detach().requires_grad_(), labels).sum().backward()
        except (RuntimeError, ValueError):
            return False
    return True


class _NoBroadcasting(TorchFunctionMode):
    """Refuses to pair every sample with every other, or to subtract labels of another shape."""

    def __init__(self, *given: Tensor) -> None:
        super().__init__()
        self.given = given

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        pair = [each for each in args[:2] if isinstance(each, Tensor)]
        if len(pair) == 2 and isinstance(result, Tensor):
            shapes = [tuple(each.shape) for each in pair]
            crossed = sorted(shapes) == [(SAMPLES,), (SAMPLES, 1)] and result.numel() == SAMPLES**2
            direct = all(any(each is given for given in self.given) for each in pair)
            if crossed or (direct and "sub" in func.__name__ and shapes[0] != shapes[1]):
                raise ValueError(f"it would broadcast the shapes {shapes[0]} and {shapes[1]}")
        return result


def checked_call(name: str, function: Callable, outputs: Tensor, labels: Tensor) -> Tensor:
    """The function's value, or an error that gives both shapes."""
    with warnings.catch_warnings(), _NoBroadcasting(outputs, labels):
        warnings.filterwarnings("error", "Using a target size")
        try:
            return torch.as_tensor(function(outputs, labels))
        except (RuntimeError, ValueError, IndexError, UserWarning) as error:
            raise ValueError(
                f"{name} cannot take outputs of shape {tuple(outputs.shape)} with labels of shape "
                f"{tuple(labels.shape)}: {error}"
            ) from None
