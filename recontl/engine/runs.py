"""What a worker does: train a few runs, and return their weights, curves and scores."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import torch
from torch import nn

from recontl import training, variations
from recontl.application import STAGES, Application, PaperApplication
from recontl.engine import onednn, stacks
from recontl.methods import Method
from recontl.settings import Stage
from recontl.stages import Run
from recontl.tensors import predict

Arrays = dict[str, np.ndarray]
CURVE_POINTS = 120
#: Threads take turns to train, since they share torch's random state and `training.fit`.
ONE_AT_A_TIME = threading.RLock()


class Request(NamedTuple):
    """One network to be trained."""

    app: Application
    method: Method
    stage: Stage
    seed: int


def train(requests: Sequence[Request], device: str, *starts: Arrays) -> Arrays:
    """Each request's arrays, under its number. `starts` are the weights that they begin from."""

    def run_stage(k: int) -> Run:
        app, method, stage, seed = requests[k]
        if stage == "source":
            return variations.source_stage(app, method, seed, device)
        start = tensors(starts[k]) if starts else None
        return variations.train_from(app, method, start, seed, device)

    def quickly(*models: nn.Module) -> Any:
        is_dense = isinstance(requests[0].app, PaperApplication)
        return onednn.speed_up(*(models if is_dense else ()))

    def fit_alone(model: nn.Module, *arguments: Any) -> training.History:
        with quickly(model):
            return plain_fit(model, *arguments)

    runs, stack = _prepare_stack(run_stage, len(requests))
    if stack:
        with quickly(stack.model, *(member.model for member in stack.members)):
            stack.fit()

    arrays: Arrays = {}
    for k, request in enumerate(requests):
        with in_place_of_fit(fit_alone) as plain_fit:
            run = runs[k] if stack else run_stage(k)
        arrays |= {f"{k}/{name}": value for name, value in _outcome(run, request.stage).items()}
    return arrays


def _prepare_stack(run_stage: Callable, count: int) -> tuple[list[Run], stacks.Stack | None]:
    """Run the real stages, with a `fit` that only takes note of what it is asked to train."""
    if count == 1 or not stacks.can_stand_in():
        return [], None
    runs, members = [], []

    def take_note(*arguments: Any) -> training.History:
        members.append(stacks.Member(*arguments))
        return members[-1].history

    with in_place_of_fit(take_note):
        for k in range(count):
            runs.append(run_stage(k))
            if len(members) != len(runs) or members[k].task.train[0].ndim != 2:
                return [], None
            if not stacks.can_stack(members[k].model):
                return [], None
    with suppress(ValueError, RuntimeError):  # the losses or the sets do not fit together
        return runs, stacks.Stack(members)
    return [], None


@contextmanager
def in_place_of_fit(other: Callable[..., training.History]) -> Iterator[Callable]:
    """Meanwhile, the stages call `other`. This gives the `fit` that it replaces."""
    with ONE_AT_A_TIME:
        plain, training.fit = training.fit, other
        try:
            yield plain
        finally:
            training.fit = plain


def _outcome(run: Run, stage: Stage) -> Arrays:
    """The best checkpoint and its scores. The target's `_last` and `_train` show overfitting."""
    history, scores = run.history, dict(getattr(run, "notes", {}))
    if history.diverged:
        return {"diverged": np.array(history.curves["step"][-1])}
    measured = [("best", run.task.test, "")]  # last, so that the network ends at its best
    if stage == "target":
        measured[:0] = [("last", run.task.test, "_last"), ("best", run.task.train, "_train")]
    for checkpoint, data, suffix in measured:
        network = run.load(checkpoint)
        if data:
            values = run.task.measure(predict(network, data[0]), data[1])
            scores |= {name + suffix: value for name, value in values.items()}

    kept = np.geomspace(1, len(history.curves["step"]), CURVE_POINTS).round().astype(int) - 1
    parts: dict[str, Mapping] = {
        "network": run.network.cpu().state_dict(),
        "decoder": run.decoder.cpu().state_dict() if run.decoder else {},
        "curves": {k: np.take(curve, np.unique(kept)) for k, curve in history.curves.items()},
        "scores": scores,
    }
    arrays = {"criterion": np.array(history.lowest)}
    for part, named in parts.items():
        arrays |= {f"{part}/{name}": np.asarray(value).copy() for name, value in named.items()}
    return arrays


def references(app: Application, seed: int) -> Arrays:
    """The scores of the methods that do not learn, by `stage/method/metric`."""
    scores = {"": np.zeros(0)}
    for stage in STAGES:
        if answers := app.references(stage, seed):
            task = app.task(stage, seed)
            for method, outputs in answers.items():
                values = task.measure(outputs, task.test[1])
                name = quote(method, safe="")  # a user's may have a slash
                scores |= {f"{stage}/{name}/{k}": np.array(v) for k, v in values.items()}
    return scores


def under(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays named `prefix/…`, by the rest of their names."""
    names = sorted(name for name in arrays if name.startswith(f"{prefix}/"))
    return {name[len(prefix) + 1 :]: arrays[name] for name in names}


def tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
