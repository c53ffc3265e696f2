"""The method: a source stage on L_S + α·L_R, and a target stage on frozen features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recontl.application import Application, Task, derive, seeded
from recontl.features import WithDecoder, cut, freeze
from recontl.methods import Method, find_method
from recontl.networks import Chain, Stack, unroll
from recontl.settings import Schedule
from recontl.training import Data, Diverged, Fit, State, fit, predict


@dataclass
class Trained:
    """One network at its best checkpoint, and how it got there."""

    network: nn.Module
    decoder: nn.Module | None = None
    curves: dict[str, Tensor] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)


class Member(NamedTuple):
    """One of the target runs that train together."""

    method: Method
    seed: int


def train_source(
    problem: Application, method: str = "reconstruction", *, seed: int = 0, device: str = "cpu"
) -> nn.Module:
    """Run the source stage, and return the source network without its decoder."""
    return source_stage(problem, find_method(method), seed, device).network


def train_target(
    problem: Application,
    source: nn.Module | None,
    *,
    fine_tune: bool = False,
    seed: int = 0,
    device: str = "cpu",
) -> nn.Module:
    """Freeze a copy of the feature stage of `source`, and train a new head on the target task.

    `source` comes from `train_source`, and is left as it is. With None, a whole network is trained
    from scratch. `fine_tune` goes on to train every layer after the head.
    """
    method = Method("target", transfers=source is not None, fine_tunes=fine_tune)
    sources = [source.state_dict()] if source is not None else []
    return target_stage(problem, [Member(method, seed)], sources, device)[0].network


def source_stage(app: Application, method: Method, seed: int, device: str = "cpu") -> Trained:
    """Train the feature stage, the source head and the decoder on L_S + α·L_R."""
    task = app.task("source", seed)
    with seeded(seed, "source", "weights"):
        network = app.new_network("source", seed).to(check_device(device))
        decoder = app.new_decoder().to(device) if method.reconstructs else None
    run = Trained(network, decoder)
    if not (method.learns_source or decoder):
        return _finish(run, task)

    layer = network.get_submodule(app.layer_name)
    fixed, module = cut(network, layer, frozen=False)
    train, valid = (_through(fixed, data, device) for data in (task.train, task.valid))
    loss, validate = task.loss, partial(_validate, task)
    if decoder is not None:
        module = Chain([WithDecoder(module, layer, decoder)])
        # I(p) is a data set's third tensor or, if it has none, the scaled input.
        train, valid = (data and (*data, data[0])[:3] for data in (train, valid))
        terms = partial(_combined, task, float(method.learns_source), app.alpha)
        loss, validate = lambda *batch: terms(*batch)["criterion"], partial(terms, measure=True)
    else:
        train, valid = train[:2], valid[:2]

    name = f"{app.experiment} source stage, {method.name}, seed {seed}"
    with seeded(seed, "source", "dropout"):
        order = derive(seed, "source", "batches")
        result = _fit([name], module, loss, validate, train, valid, task.schedule, order)
    module.load_state_dict(result.best)
    run.curves = {name: curve[:, 0] for name, curve in result.curves.items()}
    return _finish(run, task)


def _combined(
    task: Task,
    source_weight: float,
    alpha: float,
    outputs: tuple[Tensor, Tensor],
    labels: Tensor,
    common: Tensor,
    measure: bool = False,
) -> dict[str, Tensor]:
    """L = L_S + α·L_R, where L_R is the mean squared error of the decoder's estimate of I(p)."""
    solution, estimate = outputs
    terms = _validate(task, solution, labels) if measure else {"loss": task.loss(solution, labels)}
    terms["reconstruction_loss"] = F.mse_loss(estimate, common)
    terms["criterion"] = source_weight * terms["loss"] + alpha * terms["reconstruction_loss"]
    return terms


def target_stage(
    app: Application, members: Sequence[Member], sources: Sequence[State], device: str = "cpu"
) -> list[Trained]:
    """Train the members' target networks together. Their methods differ in the source stage only.

    `sources` holds each member's source weights if the methods transfer, and is empty otherwise.
    """
    method = members[0].method
    by_seed = {seed: app.task("target", seed) for seed in {seed for _, seed in members}}
    tasks = [by_seed[seed] for _, seed in members]
    runs = []
    for _, seed in members:
        with seeded(seed, "target", "weights"):
            runs.append(Trained(app.new_network("target", seed).to(check_device(device))))

    schedule = tasks[0].schedule
    if method.grid:
        ((rate, weight_decay),) = method.grid
        schedule = schedule.replace(rate=rate, weight_decay=weight_decay)

    train = partial(_train_together, app, members, runs, tasks, device, schedule)
    if method.transfers:
        example = tasks[0].train[0][:2].to(device)
        frozen = [
            weight
            for run, source in zip(runs, sources, strict=True)
            for weight in freeze(run.network, app.layer_name, source, example)
        ]
        train(frozen=True)
        for weight in frozen:
            weight.requires_grad_(True)
    if method.fine_tunes or not method.transfers:
        train(frozen=False)
    return [_finish(run, task) for run, task in zip(runs, tasks, strict=True)]


def _train_together(
    app: Application,
    members: Sequence[Member],
    runs: Sequence[Trained],
    tasks: Sequence[Task],
    device: str,
    schedule: Schedule,
    frozen: bool,
) -> None:
    """One call of the loop for all the runs. What is frozen is computed once, beforehand."""
    heads, trains, valids = [], [], []
    for run, task in zip(runs, tasks, strict=True):
        fixed, head = cut(run.network, run.network.get_submodule(app.layer_name), frozen)
        heads.append(head)
        trains.append(_through(fixed, task.train[:2], device))
        valids.append(_through(fixed, task.valid and task.valid[:2], device))
    orders = [derive(seed, "target", "batches") for _, seed in members]
    module: nn.Module = heads[0]
    train, valid = trains[0], valids[0]
    if app.stacks:
        module = Stack(heads)
        train, valid = (tuple(map(torch.stack, zip(*x, strict=True))) for x in (trains, valids))
    seeds = orders if app.stacks else orders[0]

    names = [f"{app.experiment} target stage, {m.name}, seed {seed}" for m, seed in members]
    validate = partial(_validate, tasks[0])
    with seeded(members[0].seed, "target", "dropout"):
        result = _fit(names, module, tasks[0].loss, validate, train, valid, schedule, seeds)
    for m, (run, task) in enumerate(zip(runs, tasks, strict=True)):
        run.scores = _score(run.network, task, task.test, "_last")
        run.curves = {name: curve[:, m] for name, curve in result.curves.items()}
    module.load_state_dict(result.best)


def _fit(names: Sequence[str], *arguments: Any) -> Fit:
    """`fit`, with the name of any run that diverges."""
    try:
        return fit(*arguments)
    except Diverged as error:
        step, places = error.args
        failed = "; ".join(names[m] for m in places)
        raise FloatingPointError(f"the loss is NaN or infinite by step {step}: {failed}") from None


def _validate(task: Task, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """The loss, and the criterion that chooses the checkpoint, for each model."""
    loss = task.loss(outputs, labels)
    if task.maximise is None:
        return {"loss": loss, "criterion": loss}
    values = torch.as_tensor(task.metrics[task.maximise](outputs, labels), device=loss.device)
    metric = values.reshape(*loss.shape, -1).float().mean(-1)
    return {"loss": loss, task.maximise: metric, "criterion": -metric}


def _through(fixed: Chain, data: Data | None, device: str) -> Data:
    """The data set on the device, with its inputs passed through the fixed layers."""
    if not data:
        return ()
    inputs, *labels = (tensor.to(device) for tensor in data)
    return (predict(fixed, inputs) if fixed.layers else inputs, *labels)


def measure(task: Task, outputs: Tensor, labels: Tensor) -> dict[str, float]:
    """The mean of each of the task's metrics or, if it has none, its loss."""
    metrics: dict[str, Callable[..., Any]] = dict(task.metrics) or {"loss": task.loss}
    values = {name: torch.as_tensor(metric(outputs, labels)) for name, metric in metrics.items()}
    return {name: value.double().mean().item() for name, value in values.items()}


def _score(network: nn.Module, task: Task, data: Data | None, suffix: str) -> dict[str, float]:
    if not data:
        return {}
    device = next(network.parameters()).device
    outputs = predict(Chain(unroll(network)), data[0].to(device))
    return {k + suffix: v for k, v in measure(task, outputs, data[1].to(device)).items()}


def _finish(run: Trained, task: Task) -> Trained:
    """Score the best checkpoint, and leave an ordinary network in evaluation mode."""
    if run.scores:  # a target run, whose gap between training and test shows overfitting
        run.scores |= _score(run.network, task, task.train, "_train")
    run.scores |= _score(run.network, task, task.test, "")
    for weight in run.network.parameters():
        weight.data, weight.grad = weight.data.clone(memory_format=torch.contiguous_format), None
    run.network.eval()
    return run


def check_device(device: str) -> torch.device:
    """The device, if this machine has it."""
    present = ["cpu", *(f"cuda:{k}" for k in range(torch.cuda.device_count()))]
    if (device if device != "cuda" else "cuda:0") not in present:
        raise ValueError(f"device {device!r} is not on this machine; it has {', '.join(present)}")
    return torch.device(device)
