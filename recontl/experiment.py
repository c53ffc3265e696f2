"""Methods × seeds → jobs → a tidy table of results."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from recontl.application import Application, seeded
from recontl.jobs import Job, run_jobs
from recontl.methods import PAPER_METHODS, Method, find_method
from recontl.settings import Stage
from recontl.stages import Member, Trained, check_device, measure, source_stage, target_stage
from recontl.store import Arrays

#: Seeds 0–4 train in one stack, 5–9 in the next. Rounding depends on the stack, so it is fixed.
SEEDS_PER_STACK = 5
CURVE_POINTS = 120
STAGES: tuple[Stage, ...] = ("source", "target")
COLUMNS = ["experiment", "method", "task", "metric", "seed", "value"]


@dataclass(frozen=True)
class Comparison:
    """The outcome of several methods on one application."""

    app: Application
    metrics: pd.DataFrame  #: One row for each method, task, metric and seed.
    curves: pd.DataFrame  #: The same columns and `step`, for training and validation.
    weights: Arrays  #: By `method/stage/seed/network/…` and `method/stage/seed/decoder/…`.

    def network(self, method: str, stage: Stage, seed: int = 0) -> nn.Module:
        """A method's network at its best checkpoint."""
        with seeded(seed):
            return self._load(self.app.new_network(stage, seed), f"{method}/{stage}/{seed}/network")

    def decoder(self, method: str = "reconstruction", seed: int = 0) -> nn.Module:
        with seeded(seed):
            return self._load(self.app.new_decoder(), f"{method}/source/{seed}/decoder")

    def _load(self, module: nn.Module, prefix: str) -> nn.Module:
        module.load_state_dict(_tensors(self.weights, prefix))
        return module.eval().requires_grad_(False)


def compare(
    problem: Application,
    methods: Sequence[str | Method] = PAPER_METHODS,
    *,
    seeds: int | Iterable[int] = 5,
    device: str = "cpu",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Train each method with each seed on all cores, and return the test results as a tidy table.

    Its columns are experiment, method, task, metric, seed and value. Within a seed, all methods
    see the same data and start from the same weights.
    """
    return run([problem], methods, seeds=seeds, device=device, scheduler=scheduler)[0].metrics


class Place(NamedTuple):
    """Where a run's result is: a job, and the run's place among the job's members."""

    job: Job
    member: int = 0


def run(
    apps: Sequence[Application],
    methods: Sequence[str | Method] = PAPER_METHODS,
    *,
    seeds: int | Iterable[int] = 5,
    device: str = "cpu",
    scheduler: str | None = None,
) -> list[Comparison]:
    """`compare` for several applications at once, with the learning curves and the weights too."""
    chosen = list(
        dict.fromkeys(map(find_method, [methods] if isinstance(methods, str) else methods))
    )
    numbers = list(dict.fromkeys(seeds if isinstance(seeds, Iterable) else range(seeds)))
    if not numbers or min(numbers) < 0 or not chosen:
        raise ValueError("give at least one method and one seed, and no negative seed")
    if not scheduler:
        check_device(device)
    for app in apps:
        app.check_comparable(tuning=any(len(method.grid or ()) > 1 for method in chosen))
    plans = [_plan(app, chosen, numbers, device) for app in apps]
    references = [{seed: Job(_references, (app, seed)) for seed in numbers} for app in apps]

    places = [place for plan in plans for options in plan.values() for place in options]
    # Whole networks from scratch are the longest jobs and wait for nothing, so they go first.
    jobs = sorted((p.job for p in places), key=lambda j: bool(j.needs) or j.function is _source)
    jobs += [job for by_seed in references for job in by_seed.values()]
    label = ", ".join(dict.fromkeys(app.experiment for app in apps))
    results = run_jobs(jobs, label, scheduler)
    return [_collect(*each, results) for each in zip(apps, plans, references, strict=True)]


Plan = dict[
    tuple[Method, Stage, int], list[Place]
]  # several places if there is a grid to choose from


def _plan(app: Application, methods: Sequence[Method], seeds: Sequence[int], device: str) -> Plan:
    """One job for each distinct source model, and one for each stack of target runs."""
    plan: Plan = defaultdict(list)
    stacks = defaultdict(list)
    for method, seed in product(methods, seeds):
        name = "reconstruction" if method.reconstructs else "conventional"
        loss = Method(
            name if method.learns_source else method.name, method.learns_source, method.reconstructs
        )
        source = Job(_source, (app.for_source(method.reconstructs), loss, seed, device))
        if method.learns_source and not method.abundant:
            plan[method, "source", seed].append(Place(source))
        for choice in method.grid or [None]:
            member = Member(replace(method, grid=choice and (choice,)), seed)
            alike = replace(member.method, name="", learns_source=True, reconstructs=False)
            together = (alike, seed // SEEDS_PER_STACK) if app.stacks else member
            stacks[together].append((method, member, source))

    for stack in stacks.values():
        owners, members, sources = zip(*stack, strict=True)
        data = app.abundant() if owners[0].abundant else app
        job = Job(_target, (data, members, device), sources if owners[0].transfers else ())
        for index, (method, member, _) in enumerate(stack):
            plan[method, "target", member.seed].append(Place(job, index))
    return plan


def _source(app: Application, method: Method, seed: int, device: str) -> Arrays:
    return _pack([source_stage(app, method, seed, device)])


def _target(app: Application, members: Sequence[Member], device: str, *sources: Arrays) -> Arrays:
    weights = [_tensors(source, "0/network") for source in sources]
    return _pack(target_stage(app, members, weights, device))


def _references(app: Application, seed: int) -> Arrays:
    scores = {"": np.zeros(0)}
    for stage in STAGES:
        if references := app.references(stage, seed):
            task = app.task(stage, seed)
            for method, outputs in references.items():
                values = measure(task, outputs, task.test[1])
                scores |= {f"{stage}/{method}/{k}": np.array(v) for k, v in values.items()}
    return scores


def _pack(runs: Sequence[Trained]) -> Arrays:
    arrays: Arrays = {}
    for index, trained in enumerate(runs):
        parts: dict[str, Mapping[str, object]] = {
            "network": trained.network.cpu().state_dict(),
            "decoder": trained.decoder.cpu().state_dict() if trained.decoder else {},
            "curves": trained.curves,
            "scores": trained.scores,
        }
        for part, values in parts.items():
            arrays |= {f"{index}/{part}/{k}": np.asarray(v, order="C") for k, v in values.items()}
    return arrays


def _under(arrays: Arrays, prefix: str) -> Arrays:
    names = sorted(name for name in arrays if name.startswith(f"{prefix}/"))
    return {name[len(prefix) + 1 :]: arrays[name] for name in names}


def _tensors(arrays: Arrays, prefix: str) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in _under(arrays, prefix).items()}


def _collect(
    app: Application, plan: Plan, references: dict[int, Job], results: dict[str, Arrays]
) -> Comparison:
    rows: list[tuple] = []
    points: list[tuple] = []
    weights: Arrays = {}
    for (method, stage, seed), places in plan.items():
        options = [_under(results[job.name], str(index)) for job, index in places]
        choice = 0
        if method.grid and stage == "target":
            if len(options) > 1:
                choice = int(np.argmin([option["curves/criterion"].min() for option in options]))
            rate, weight_decay = method.grid[choice]
            rows += [(method.name, stage, "chosen_rate", seed, rate)]
            rows += [(method.name, stage, "chosen_weight_decay", seed, weight_decay)]
        arrays = options[choice]
        rows += [
            (method.name, stage, k, seed, v.item()) for k, v in _under(arrays, "scores").items()
        ]
        weights |= {
            f"{method.name}/{stage}/{seed}/{name}": v
            for name, v in arrays.items()
            if name.startswith(("network/", "decoder/"))
        }

        curves = _under(arrays, "curves")
        steps = curves.pop("step")
        shown = np.unique(np.geomspace(1, len(steps), CURVE_POINTS).round().astype(int)) - 1
        curves.pop("criterion", None)
        for name, curve in curves.items():
            points += [(method.name, stage, name, seed, curve[k], steps[k]) for k in shown]

    for seed, job in references.items():
        for task in STAGES:
            for path, value in _under(results[job.name], task).items():
                reference, metric = path.split("/")
                rows.append((reference, task, metric, seed, value.item()))

    metrics = pd.DataFrame([(app.experiment, *row) for row in rows], columns=COLUMNS)
    history = pd.DataFrame([(app.experiment, *p) for p in points], columns=[*COLUMNS, "step"])
    return Comparison(app, metrics, history, weights)
