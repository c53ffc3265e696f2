"""The method, for one seed: a source stage on L_S + α·L_R, then a head on frozen features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from recontl.application import Application, Task, derive, seeded
from recontl.losses import balanced_alpha, combined_loss, reconstruction_loss
from recontl.methods import Method
from recontl.models import State, WithDecoder, head_alone
from recontl.training import Training, fit, predict


@dataclass
class Run:
    """One network, and the training that it is to have."""

    name: str
    network: nn.Module
    task: Task
    training: Training
    decoder: nn.Module | None = None
    notes: Mapping[str, float] = field(default_factory=dict)  #: Reported beside its scores.
    fold: Callable[[], None] | None = None  #: Moves the features' conditioning into the head.

    def load(self, checkpoint: str = "best") -> nn.Module:
        """The network, with the weights of its "best" or "last" checkpoint."""
        if self.training.diverged:
            step = self.training.curves["step"][-1]
            raise FloatingPointError(f"the loss is NaN or infinite by step {step}: {self.name}")
        self.training.module.load_state_dict(getattr(self.training, checkpoint))
        if self.fold:
            self.fold()
        self.network.zero_grad()
        return self.network.eval()


def source_terms(
    task: Task, method: Method, outputs: tuple, alpha: Tensor, labels: Tensor, I_p: Any = None
) -> dict[str, Tensor]:
    """L_S, L_R, and as the "criterion" L. `I_p` is given unless I(p) is the input itself."""
    solution, features, estimate, p = outputs
    L = L_S = task.loss(solution, labels)
    terms = {"loss": L_S}
    if method.reconstructs:
        L_R = terms["reconstruction_loss"] = reconstruction_loss(
            estimate, p if I_p is None else I_p
        )
        L = combined_loss(L_S if method.learns_source else 0 * L_S, L_R, alpha)
    if method.penalty:
        L = L + method.penalty(features)
    return terms | {"criterion": L}


def source_run(app: Application, method: Method, seed: int, device: str = "cpu") -> Run:
    """The feature stage, the source head and the decoder, to be trained on L_S + α·L_R."""
    with seeded(seed, "source", "weights"):
        network = app.new_network("source", seed).to(device)
        decoder = app.new_decoder().to(device) if method.reconstructs else None
    model = WithDecoder(app.parts(network), decoder or nn.Identity(), method.corrupt)
    task = app.task("source", seed).to(device)  # after the network, whose scaling draws the set too

    def loss(*batch: Any) -> Tensor:
        return source_terms(task, method, *batch)["criterion"]

    def validate(outputs: tuple, alpha: Tensor, labels: Tensor, *I_p: Tensor) -> dict[str, Tensor]:
        """The checkpoint goes by L, or by the metric that the task maximises."""
        terms = source_terms(task, method, outputs, alpha, labels, *I_p)
        own = task.validate(outputs[0], labels)
        return terms | own if task.maximise and not app.checks_on_L(method) else own | terms

    alpha, notes = torch.tensor(app.alpha or 0.0, device=device), {}
    if method.reconstructs and app.alpha is None:
        alpha = app.balance * initial_alpha(model, task, method)
        notes["alpha"] = alpha.item()

    schedule = task.schedule
    if not (method.learns_source or method.reconstructs):  # random features: a step of no length
        schedule = schedule.model_copy(update={"steps": 1, "rate": 0.0, "one_cycle": False})
    order = derive(seed, "source", "batches")
    training = Training(model, loss, validate, task.train, task.valid, schedule, order, (alpha,))
    name = f"{app.experiment} source stage, {method.name}, seed {seed}"
    return Run(name, network, task, training, decoder, notes)


def initial_alpha(model: WithDecoder, task: Task, method: Method) -> Tensor:
    """The balanced α of an untrained model, on up to 512 training samples."""
    inputs, *labels = (each[:: len(each) // 512 + 1] for each in task.train)
    with torch.backends.cudnn.flags(enabled=False):  # whose RNNs have no gradient in eval()
        outputs = model.eval()(inputs)
    terms = source_terms(task, method, outputs, torch.tensor(0.0), *labels)
    return balanced_alpha(terms["loss"], terms["reconstruction_loss"], features=outputs[1])


def target_network(app: Application, method: Method, seed: int) -> nn.Module:
    """A new network for the target task. All methods of a seed start from the same one."""
    with seeded(seed, "target", "weights"):
        network = app.new_network("target", seed)
        return head_alone(app.parts(network)) if method.skips_features else network


def target_run(
    app: Application, method: Method, start: State | None, seed: int, device: str = "cpu"
) -> Run:
    """A new head on the frozen feature stage of `start`, or a whole network, to be trained on L_T.

    To fine-tune, `start` is a target network whose head has been trained.
    """
    task = app.task("target", seed).to(device)
    network = target_network(app, method, seed).to(device)
    trained, fold = network, None
    train, valid = (data and data[:2] for data in (task.train, task.valid))
    if start and method.fine_tunes:
        network.load_state_dict(start)
    elif start:
        parts = app.parts(network)
        frozen, trained = parts.freeze(start)
        if (how := method.features or app.features) != "raw":
            frozen, fold = parts.condition(frozen, app.unlabelled(seed).to(device), how)
        # Frozen features never change, so they are computed once.
        train, valid = (data and (predict(frozen, data[0]), data[1]) for data in (train, valid))

    own = {"rate": method.rate, "weight_decay": method.weight_decay}
    schedule = task.schedule.replace(**{k: value for k, value in own.items() if value is not None})
    order = derive(seed, "target", "batches")
    training = Training(trained, task.loss, task.validate, train, valid, schedule, order)
    name = f"{app.experiment} target stage, {method.name}, seed {seed}"
    return Run(name, network, task, training, fold=fold)


def head_of(method: Method) -> Method:
    """What comes before fine-tuning: the same method with a head alone, on the task's schedule."""
    return replace(method, fine_tunes=False, rate=None, weight_decay=None)


def source_stage(app: Application, method: Method, seed: int, device: str = "cpu") -> Run:
    """Train the source network. `load()` of the result gives it, without its decoder."""
    run = source_run(app, method, seed, device)
    with seeded(seed, "source", "dropout"):
        fit(run.training)
    return run


def target_stage(
    app: Application, method: Method, source: State | None, seed: int, device: str = "cpu"
) -> Run:
    """Train the target network, from the source network's weights if the method transfers."""
    if method.fine_tunes:
        source = target_stage(app, head_of(method), source, seed, device).load().state_dict()
    run = target_run(app, method, source, seed, device)
    with seeded(seed, "target", "dropout"):
        fit(run.training)
    return run
