"""The method for your own network and data."""

from collections import OrderedDict
from collections.abc import Callable
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from math import isfinite

import torch
from torch import Tensor, nn

from recontl.application import Application, Task, derive, seeded
from recontl.datasets import as_data, as_tensor
from recontl.features import feature_stage, with_features
from recontl.networks import Standardise, mlp
from recontl.probing import SAMPLES, checked_call, takes
from recontl.settings import Stage
from recontl.training import Data


@dataclass(frozen=True, eq=False)
class Problem(Application):
    """A network, its feature layer, and two tasks on the same kind of input.

    Your modules are templates. They are copied and never changed, and each seed draws new weights
    for the copy unless `pretrained` is set. A task with no validation set gives a fifth of its
    training set to validation. Everything is checked here, before any training.
    """

    model: nn.Module  #: Maps a batch of inputs to the source task's outputs.
    feature_layer: str  #: A name from `model.named_modules()`.
    source: Task
    target: Task | None = None  #: May be added later, with `dataclasses.replace`.
    _: KW_ONLY
    alpha: float = 3.0  #: The weight of the reconstruction loss.
    #: For a target task with other outputs. It must match `model` up to the feature layer.
    target_model: nn.Module | None = None
    #: I(p), from a batch of raw inputs. It is standardised. By default, the input itself.
    common_information: Callable[[Tensor], Tensor] | None = None
    #: From the feature layer to I(p). By default, a dense network with one hidden layer.
    decoder: nn.Module | None = None
    standardise: bool = True  #: Scale each column, or each channel, by the source's training set.
    pretrained: bool = False  #: Start the source stage from `model`'s own weights.
    name: str = "experiment"

    @property
    def experiment(self) -> str:
        return self.name

    @property
    def layer_name(self) -> str:
        return f"model.{self.feature_layer}"

    def __post_init__(self) -> None:
        if not (isfinite(self.alpha) and self.alpha >= 0):
            raise ValueError(f"alpha must be zero or more, not {self.alpha}")
        given = {"source": self.source, "target": self.target}
        self._state.update(tasks={k: self._read(k, task) for k, task in given.items() if task})
        with seeded(0), torch.no_grad():
            for stage, task in self._state["tasks"].items():
                self._check(stage, task)

    @property
    def _state(self) -> dict:
        return self.__dict__.setdefault("_checked", {})

    def _read(self, stage: str, task: Task) -> Task:
        """The task with its data as tensors. Whole-number inputs stay so only for an embedding."""
        tokens = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in self.model.modules())
        sets = {}
        for part in ("train", "valid", "test"):
            if getattr(task, part) is not None:
                inputs, labels = as_data(getattr(task, part), f"the {stage} task's {part} set")
                ready = inputs if tokens else inputs.float()
                ready = ready[:, None] if ready.ndim == 1 else ready
                sets[part] = (ready, ready if labels is inputs else labels)
                shape = self._state.setdefault("shape", ready.shape[1:])
                if ready.shape[1:] != shape:
                    raise ValueError(
                        f"inputs of the {stage} task's {part} set have the shape "
                        f"{tuple(ready.shape[1:])}, but the source's have {tuple(shape)}"
                    )
        if task.maximise is not None and task.maximise not in task.metrics:
            raise ValueError(f"maximise={task.maximise!r} is not among {list(task.metrics)}")
        return replace(task, **sets)  # type: ignore[arg-type]

    def _check(self, stage: Stage, task: Task) -> None:
        """Run a few samples through the network, the loss, the metrics and the decoder."""
        network = self.new_network(stage, 0).eval()
        names = [name for name, _ in network.get_submodule("model").named_modules() if name]
        if self.feature_layer not in names:
            raise ValueError(f"no layer is named {self.feature_layer!r}; choose from {names}")
        layer = network.get_submodule(self.layer_name)
        rows = torch.arange(SAMPLES) % len(task.train[0])
        inputs = task.train[0][rows]
        outputs, features = with_features(network, layer, inputs.clone())
        if not isinstance(outputs, Tensor):
            raise ValueError(f"the model must return one tensor, not a {type(outputs).__name__}")
        frozen = feature_stage(network, layer, inputs)
        if all(name in frozen for name, _ in network.named_parameters()):
            raise ValueError(
                f"no weights come after {self.feature_layer!r}: choose an earlier layer"
            )

        sets = {k: getattr(task, k) for k in ("train", "valid", "test") if getattr(task, k)}
        if not takes(task.loss, outputs, task.train[1][rows]):  # such as 0 and 1 for BCE
            sets = {part: (x, y.float()) for part, (x, y) in sets.items()}
            self._state["tasks"][stage] = replace(task, **sets)
        for _, labels in sets.values():
            wanted = labels[torch.arange(SAMPLES) % len(labels)]
            if checked_call(f"the {stage} loss", task.loss, outputs, wanted).shape != ():
                raise ValueError(f"the {stage} loss must return one number, the batch's mean")
            for name, metric in task.metrics.items():
                checked_call(f"the metric {name!r}", metric, outputs, wanted)

        if stage == "source":
            if len(features) != len(inputs):
                raise ValueError(f"{self.feature_layer!r} does not give one row for each sample")
            common = self._common(inputs) if self._has_own_common() else inputs
            self._state.update(features=features.shape[1:], common=common.shape[1:])
            estimate = self.new_decoder().eval()(features)
            if estimate.shape != common.shape:
                raise ValueError(
                    f"the decoder gives the shape {tuple(estimate.shape[1:])} for each sample, but "
                    f"the common information has {tuple(common.shape[1:])}"
                )

    def _has_own_common(self) -> bool:
        tokens = not self._state["tasks"]["source"].train[0].is_floating_point()
        return tokens or self.common_information is not None

    def _common(self, inputs: Tensor) -> Tensor:
        with torch.no_grad():
            values = (self.common_information or Tensor.float)(inputs.clone())
        common = as_tensor(values, "the values of common_information").float()
        if len(common) != len(inputs):
            raise ValueError("common_information must give one row for each sample")
        return common[:, None] if common.ndim == 1 else common

    def task(self, stage: Stage, seed: int) -> Task:
        if stage not in self._state["tasks"]:
            raise ValueError("this problem has no target task yet")
        task = self._state["tasks"][stage]
        if task.valid is None and (held := len(task.train[0]) // 5):
            generator = torch.Generator().manual_seed(derive(seed, stage, "split"))
            order = torch.randperm(len(task.train[0]), generator=generator)
            valid, train = (_rows(task.train, rows) for rows in (order[:held], order[held:]))
            task = replace(task, train=train, valid=valid)
        if stage == "source" and self._has_own_common():
            scale = _scaling(self._common(task.train[0]))
            train, valid = (d and (*d, scale(self._common(d[0]))) for d in (task.train, task.valid))
            task = replace(task, train=train, valid=valid)
        return task

    def new_network(self, stage: Stage, seed: int) -> nn.Module:
        other = stage == "target" and self.target_model is not None
        template = self.target_model if other else self.model
        layers = OrderedDict(model=_copy(template, keep=self.pretrained and stage == "source"))
        inputs = self._state["tasks"]["source"].train[0]
        if self.standardise and inputs.is_floating_point():
            if "scale" not in self._state:
                self._state["scale"] = _scaling(inputs)
            layers = OrderedDict(scale=deepcopy(self._state["scale"])) | layers
        return nn.Sequential(layers)

    def new_decoder(self) -> nn.Module:
        if self.decoder is not None:
            return _copy(self.decoder, keep=False)
        features, common = self._state["features"], self._state["common"]
        hidden = min(max(2 * common.numel(), 64), 256)
        flatten = nn.Sequential(nn.Unflatten(0, (-1, 1)), nn.Flatten())  # also for one number
        return mlp([features.numel(), hidden, common.numel()], flatten, nn.Unflatten(1, common))

    def check_comparable(self) -> None:
        if self.target is None or self.target.test is None:
            raise ValueError("a comparison needs a target task with a test set: Task(…, test=…)")


def _rows(data: Data, rows: Tensor) -> Data:
    inputs = data[0][rows]
    return inputs, inputs if data[1] is data[0] else data[1][rows]


def _scaling(samples: Tensor) -> Standardise:
    """By column for vectors and sequences of them, and by channel for images."""
    return Standardise.of(samples, (0, *range(2, samples.ndim)) if samples.ndim > 3 else (0,))


def _copy(template: nn.Module | None, keep: bool) -> nn.Module:
    """A float32 copy, with new weights in its trainable layers unless `keep`."""
    assert template is not None
    module = deepcopy(template).cpu().float()
    if not keep:
        # Children first, as when the module was built, so that a parent's own rule comes last.
        for part in reversed(list(module.modules())):
            if all(weight.requires_grad for weight in part.parameters()):
                for rule in ("reset_parameters", "_reset_parameters"):
                    getattr(part, rule, lambda: None)()
    return module
