"""CUDA graphs: a GPU replays all the kernels of a small step for the cost of launching one.

A replay runs no Python. So a loss or a metric is replayed only if its Python has nothing left
to decide: see `can_replay`.
"""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from recontl.fingerprints import Fingerprint

WARM_UP = 3  # plain calls before a capture, which let the libraries and Adam allocate memory


def can_replay(call: Callable[[], Tensor], code: object) -> bool:
    """Whether `call` repeats its result, changes nothing in `code`, and reads no GPU value.

    A loss that counts its steps, draws from NumPy or branches on a tensor fails one of these.
    """
    before, mode = Fingerprint(code).digest, torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            first, *others = call(), call(), call()
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return all(map(first.equal, others)) and Fingerprint(code).digest == before


class Replayed:
    """A function from tensors to a tensor. Its first calls are plain, and the rest are replays."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self.calls += 1
        if self.calls <= WARM_UP:
            return self._warm_up(inputs)
        if self.calls == WARM_UP + 1:
            self._capture(inputs)
        for own, new in zip(self.inputs, inputs, strict=True):
            own.copy_(new)
        self.graph.replay()
        return self.output.clone()

    def _warm_up(self, inputs: Sequence[Tensor]) -> Tensor:
        """torch asks for this to be off the default stream, as the capture will be."""
        device = inputs[0].device
        torch.cuda.synchronize(device)
        with torch.cuda.stream(torch.cuda.Stream(device)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # Adam is not captured yet
            output = self.function(*inputs)
        torch.cuda.synchronize(device)
        return output

    def _capture(self, inputs: Sequence[Tensor]) -> None:
        """Record the kernels, and the tensors that they read and write. Nothing is run."""
        device = inputs[0].device
        self.inputs = [each.clone() for each in inputs]
        with torch.cuda.device(device), torch.cuda.graph(self.graph, stream=torch.cuda.Stream()):
            self.output = self.function(*self.inputs)
