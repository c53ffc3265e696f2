"""Dense networks, and two faster ways to run them: `Chain` and `Stack`."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

# Multiplications in one layer from which oneDNN's matrix product repays its cost per call.
ONEDNN_WORK = 3_000_000 if torch.backends.mkldnn.is_available() else torch.inf


def mlp(
    widths: Sequence[int], before: nn.Module | None = None, after: nn.Module | None = None
) -> nn.Sequential:
    """Linear layers with a ReLU after every hidden one. Hidden layer k is named `relu{k}`."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(before=before) if before else OrderedDict()
    for k, (inputs, outputs) in enumerate(pairwise(widths), start=1):
        layers[f"linear{k}"] = nn.Linear(inputs, outputs)
        if k < len(widths) - 1:
            layers[f"relu{k}"] = nn.ReLU(inplace=True)
    if after:
        layers["after"] = after
    return nn.Sequential(layers)


def count_parameters(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


class Standardise(nn.Module):
    """(x − mean) / std, with fixed statistics that are saved with the weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean.clone())
        self.register_buffer("std", std.clone())

    @classmethod
    def of(cls, samples: Tensor, axes: tuple[int, ...] = (0,)) -> Self:
        """With the statistics of `samples` along `axes`. A constant entry is only centred."""
        parts = samples.split(max(1, 2**18 // samples[0].numel()))
        count = torch.Size(samples.shape[axis] for axis in axes).numel()
        mean = torch.stack([p.double().sum(axes, keepdim=True) for p in parts]).sum(0) / count
        squares = torch.stack([(p - mean).square().sum(axes, keepdim=True) for p in parts])
        std = (squares.sum(0) / count).sqrt()
        std = torch.where(std > 1e-7 * mean.abs(), std, 1)
        return cls(mean[0].float(), std[0].float())

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


def unroll(module: nn.Module, whole: nn.Module | None = None) -> list[nn.Module]:
    """The layers of nested plain `nn.Sequential`s, in order. `whole` stays one layer."""
    hooked = module._forward_hooks or module._forward_pre_hooks
    if type(module) is not nn.Sequential or module is whole or hooked:
        return [module]
    return [layer for child in module for layer in unroll(child, whole)]


class Chain(nn.Module):
    """Like `nn.Sequential`, but large dense layers on a CPU run in oneDNN's memory layout.

    The arithmetic is the same float32. On AMD processors it is twice as fast as torch's default.
    """

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.plan = [
            (layer, layer.weight.numel() if type(layer) is nn.Linear else 0)
            for layer in self.layers
        ]

    def forward(self, x: Tensor) -> Tensor:
        for layer, weights in self.plan:
            if weights and x.ndim == 2 and x.is_cpu and x.shape[0] * weights >= ONEDNN_WORK:
                x = x if x.is_mkldnn else x.to_mkldnn()
            elif type(layer) is not nn.ReLU:
                x = _ordinary(x)
            x = layer(x)
        return _ordinary(x)


def _ordinary(x: Tensor) -> Tensor:
    return x.to_dense() if getattr(x, "is_mkldnn", False) else x


class Stack(nn.Module):
    """M dense networks of one shape, run at once: (M, batch, inputs) → (M, batch, outputs).

    A small network spends its time on the cost of each call, which a stack pays once for all.
    The members' weights become views of the stack's, so training the stack trains them.
    """

    def __init__(self, members: Sequence[Chain]) -> None:
        super().__init__()
        self.members = members
        self.weights = nn.ParameterList()
        self.plan: list[nn.Module | tuple[Tensor, Tensor]] = []
        for layers in zip(*(member.layers for member in members), strict=True):
            if not isinstance(layers[0], nn.Linear):
                self.plan.append(layers[0])  # an activation, with no weights
                continue
            bias = nn.Parameter(torch.stack([layer.bias.data[None] for layer in layers]))
            weight = nn.Parameter(torch.stack([layer.weight.data.T for layer in layers]))
            for m, layer in enumerate(layers):
                layer.bias.data, layer.weight.data = bias.data[m, 0], weight.data[m].T
            self.weights.extend([bias, weight])
            self.plan.append((bias, weight))
        self.widest = max(weight[0].numel() for weight in self.weights)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training and x.is_cpu and x.shape[1] * self.widest >= ONEDNN_WORK:
            return torch.stack([member(rows) for member, rows in zip(self.members, x, strict=True)])
        for layer in self.plan:
            x = torch.baddbmm(layer[0], x, layer[1]) if isinstance(layer, tuple) else layer(x)
        return x
