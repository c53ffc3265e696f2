"""What a worker does: train a few runs, and return their weights, curves and scores as arrays."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch

from recontl.application import STAGES, Application, PaperApplication, seeded
from recontl.engine import onednn
from recontl.engine.stacks import Stack, can_stack
from recontl.methods import Method
from recontl.settings import Stage
from recontl.stages import Run, source_run, target_run
from recontl.training import Training, fit, predict

Arrays = dict[str, np.ndarray]
Progress = Callable[[float], object]
CURVE_POINTS = 120


class Request(NamedTuple):
    """One network to be trained."""

    app: Application
    method: Method
    stage: Stage
    seed: int


def train(requests: Sequence[Request], device: str, *starts: Arrays, progress: Progress) -> Arrays:
    """Each request's arrays, under its number. `starts` are the weights that they begin from."""

    def prepare(k: int) -> Run:
        app, method, stage, seed = requests[k]
        if stage == "source":
            return source_run(app, method, seed, device)
        return target_run(app, method, tensors(starts[k]) if starts else None, seed, device)

    def quickly(*trainings: Training) -> AbstractContextManager:
        ours = isinstance(requests[0].app, PaperApplication)
        return onednn.speed_up(*(each.module for each in trainings if ours))

    runs, stack = [prepare(0)], None
    first = runs[0].training
    if len(requests) > 1 and first.train[0].ndim == 2 and can_stack(first.module):
        runs += map(prepare, range(1, len(requests)))
        try:
            stack = Stack([run.training for run in runs])
        except (ValueError, RuntimeError):  # the loss cannot be stacked, or the sets' sizes differ
            runs = []  # each is prepared again, and trained by itself
    if stack:
        with quickly(stack, *stack.members):
            fit(stack, progress)

    arrays: Arrays = {}
    for k, (_, _, stage, seed) in enumerate(requests):
        run = runs.pop(0) if runs else prepare(k)
        if not stack:
            with quickly(run.training), seeded(seed, stage, "dropout"):
                fit(run.training, lambda share, k=k: progress((k + share) / len(requests)))  # type: ignore[misc]
        arrays |= {f"{k}/{name}": value for name, value in _outcome(run, stage).items()}
    return arrays


def _outcome(run: Run, stage: Stage) -> Arrays:
    """The best checkpoint and its scores. The target's `_last` and `_train` show overfitting."""
    training, scores = run.training, dict(run.notes)
    if training.diverged:
        return {"diverged": np.array(training.curves["step"][-1])}
    measured = [("best", run.task.test, "")]
    if stage == "target":
        measured = [("last", run.task.test, "_last"), ("best", run.task.train, "_train"), *measured]
    for checkpoint, data, suffix in measured:
        network = run.load(checkpoint)
        if data:
            values = run.task.measure(predict(network, data[0]), data[1])
            scores |= {name + suffix: value for name, value in values.items()}

    kept = np.geomspace(1, len(training.curves["step"]), CURVE_POINTS).round().astype(int) - 1
    parts: dict[str, Mapping] = {
        "network": run.network.cpu().state_dict(),
        "decoder": run.decoder.cpu().state_dict() if run.decoder else {},
        "curves": {k: np.take(curve, np.unique(kept)) for k, curve in training.curves.items()},
        "scores": scores,
    }
    arrays = {f"{part}/{k}": np.asarray(v).copy() for part in parts for k, v in parts[part].items()}
    return arrays | {"criterion": np.array(training.lowest)}


def references(app: Application, seed: int, *, progress: Progress) -> Arrays:
    """The scores of the methods that do not learn, by `stage/method/metric`."""
    scores = {"": np.zeros(0)}
    for stage in STAGES:
        if answers := app.references(stage, seed):
            task = app.task(stage, seed)
            for method, outputs in answers.items():
                values = task.measure(outputs, task.test[1])
                scores |= {f"{stage}/{method}/{k}": np.array(v) for k, v in values.items()}
    return scores


def under(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays named `prefix/…`, by the rest of their names."""
    names = sorted(name for name in arrays if name.startswith(f"{prefix}/"))
    return {name[len(prefix) + 1 :]: arrays[name] for name in names}


def tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
