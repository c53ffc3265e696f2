"""The feature layer of any network: reading it, and freezing all that leads up to it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from recontl.networks import Chain, Standardise, unroll


@contextmanager
def watching(layer: nn.Module, see: Callable[[Tensor], object]) -> Iterator[None]:
    """Show `see` each output of the layer. Of a tuple, as from an LSTM, it sees the first entry."""

    def hook(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        see(output[0] if isinstance(output, tuple) else output)

    with layer.register_forward_hook(hook):
        yield


def with_features(network: nn.Module, layer: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The network's outputs, and what `layer` gave the first time that it ran."""
    seen: list[Tensor] = []
    with watching(layer, lambda features: seen.append(features.clone())):
        outputs = network(inputs)
    if not seen:
        raise ValueError("the feature layer is never called: choose one that forward() runs")
    return outputs, seen[0]


class WithDecoder(nn.Module):
    """The source stage's network: p → (x_S, Î(p))."""

    def __init__(self, network: nn.Module, layer: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.network, self.layer, self.decoder = network, layer, Chain(unroll(decoder))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs, features = with_features(self.network, self.layer, inputs)
        return outputs, self.decoder(features)


def feature_stage(network: nn.Module, layer: nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    """The weights and buffers, by name, that are used up to and including the feature layer."""
    finished: list[nn.Module] = []
    with ExitStack() as hooks, torch.enable_grad():
        for module in network.eval().modules():
            hooks.enter_context(module.register_forward_hook(lambda m, *_: finished.append(m)))
        _, features = with_features(network, layer, inputs.clone())
    used = {
        id(tensor)
        for module in finished[: finished.index(layer) + 1]
        for tensor in (*module.parameters(), *module.buffers())
    }
    if features.requires_grad:  # finds the weights that a parent applies itself, such as a mask
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        slopes = torch.autograd.grad(
            features, weights, torch.ones_like(features), allow_unused=True
        )
        used |= {id(w) for w, slope in zip(weights, slopes, strict=True) if slope is not None}
    return {k: v for k, v in network.state_dict(keep_vars=True).items() if id(v) in used}


def freeze(
    network: nn.Module, layer: str, source: dict[str, Tensor], example: Tensor
) -> list[Tensor]:
    """Copy the source's feature stage into the network, and return the weights that this froze."""
    stage = feature_stage(network, network.get_submodule(layer), example)
    for name, tensor in stage.items():
        if name not in source or source[name].shape != tensor.shape:
            raise ValueError(
                f"the source network has no {name} of shape {tuple(tensor.shape)}: it must come "
                "from train_source, and match the target network up to the feature layer"
            )
        tensor.data.copy_(source[name])
    return [tensor.requires_grad_(False) for tensor in stage.values() if tensor.requires_grad]


class PartlyFrozen(nn.Module):
    """Runs a module in evaluation mode up to its feature layer, and in the current mode after it.

    This keeps BatchNorm and dropout still in a module that cannot be cut in two.
    """

    def __init__(self, module: nn.Module, layer: nn.Module) -> None:
        super().__init__()
        self.module, self.layer = module, layer
        self.parts = list(module.modules())

    def _set_mode(self, training: bool) -> Self:
        for part in self.parts:
            vars(part)["training"] = training  # as `train()` does, at a tenth of the cost
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        self._set_mode(False)
        with watching(self.layer, lambda _: self._set_mode(self.training)):
            return self.module(inputs)


def cut(network: nn.Module, layer: nn.Module, frozen: bool) -> tuple[Chain, Chain]:
    """Split a network into a fixed part, to be computed once, and the part to be trained.

    The fixed part is the input scaling and, if the feature stage that ends at `layer` is frozen,
    as much of that as can be cut off.
    """
    layers = unroll(network, whole=layer)
    end = int(isinstance(layers[0], Standardise))
    if frozen:
        end = next(k for k, each in enumerate(layers) if layer in each.modules())
        if layers[end] is layer and not isinstance(layer, nn.RNNBase):  # which gives a tuple
            end += 1
        else:
            layers[end] = PartlyFrozen(layers[end], layer)
    return Chain(layers[:end]), Chain(layers[end:])
