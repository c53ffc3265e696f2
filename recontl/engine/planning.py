"""Requests for networks → jobs. None is trained twice, and small ones share a job."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from recontl.application import DECODER_SETTINGS, PaperApplication, seeded
from recontl.engine import runs
from recontl.engine.jobs import Job, Options, run_jobs
from recontl.engine.runs import Arrays, Request
from recontl.engine.stacks import can_stack
from recontl.fingerprints import Fingerprint, digest
from recontl.models import count_parameters
from recontl.variations import head_of, held_out

#: The fields of a method that the source stage reads, as they are in conventional transfer.
SOURCE_FIELDS: dict[str, Any] = {
    "learns_source": True,
    "reconstructs": False,
    "corrupt": None,
    "penalty": None,
}


def start_of(request: Request) -> Request | None:
    """The run whose weights this one begins from."""
    app, method, stage, seed = request
    if stage == "source" or not (method.transfers or method.fine_tunes):
        return None
    if method.fine_tunes:
        return Request(app, held_out(app, head_of(method)), "target", seed)
    return Request(app, method, "source", seed)


class Planner:
    """Trains what it is asked for, and remembers all that it has trained."""

    def __init__(self, label: str, options: Options) -> None:
        self.label, self.options = label, options
        self._places: dict[str, tuple[Job, int]] = {}  # each run's job, and its number there
        self._members: dict[Job, list[Request]] = {}
        self._results: dict[str, Arrays] = {}
        self._described: dict[int, tuple[object, dict[str, Fingerprint]]] = {}
        self._weights: dict[str, int | None] = {}

    def train(self, requests: Iterable[Request], references: Iterable[Request] = ()) -> None:
        levels = [list(requests)]
        while starts := [start for each in levels[0] if (start := start_of(each))]:
            levels.insert(0, starts)
        jobs = [job for level in levels for job in self._plan(level)]
        # Sources, and what waits for them, go first. The rest keep every core busy at the end.
        needed = {need for job in jobs for need, _ in job.needs}
        jobs.sort(key=lambda job: (job not in needed, not job.needs))
        jobs += {job.name: job for job in map(self._references, references)}.values()
        if jobs:
            run_jobs(jobs, self._results, self.label, self.options)

    def outcome(self, request: Request) -> Arrays:
        """A trained run's arrays, or an error if it has diverged or could not begin."""
        job, number = self._places[self._name(request)]
        if job.name not in self._results:
            for start in filter(None, map(start_of, self._members[job])):
                self.outcome(start)
        arrays = runs.under(self._results[job.name], str(number))
        if step := arrays.get("diverged"):
            app, method, stage, seed = request
            where = f"{app.experiment} {stage} stage, {method.name}, seed {seed}"
            raise FloatingPointError(f"the loss is NaN or infinite by step {step}: {where}")
        return arrays

    def reference_scores(self, request: Request) -> Arrays:
        return self._results[self._references(request).name]

    def _describe(self, owner: object, ignored: Collection[str]) -> dict[str, Fingerprint]:
        """The settings of an application, or the fields of a method, apart from some."""
        if id(owner) not in self._described:
            values = {"": type(owner), **getattr(owner, "settings", lambda: vars(owner))()}
            self._described[id(owner)] = owner, {k: Fingerprint((k, v)) for k, v in values.items()}
        return {k: v for k, v in self._described[id(owner)][1].items() if k not in ignored}

    def _causes(self, request: Request) -> list[Fingerprint]:
        """All that makes a difference to this run's network, but for its stage and seed."""
        app, method, stage, _ = request
        unread = {"name", "tuned", "abundant", *(() if method.transfers else SOURCE_FIELDS)}
        if stage == "source":
            unread = vars(method).keys() - SOURCE_FIELDS
        own = replace(method, skips_features=False) if stage == "source" else method
        parts = self._describe(app, app.ignored(stage, own)), self._describe(method, unread)
        return [each for part in parts for each in part.values()]

    def _name(self, request: Request) -> str:
        causes = [each.digest for each in self._causes(request)]
        return digest([causes, request.stage, request.seed])

    def _plan(self, requests: Iterable[Request]) -> list[Job]:
        """One job for each stack: runs that differ only in their seeds and their starts."""
        stacks: dict[str, dict[str, Request]] = defaultdict(dict)
        # A decoder makes a source run longer, and the longest jobs should start first.
        for request in sorted(requests, key=lambda request: not request.method.reconstructs):
            name = self._name(request)
            if name not in self._places:
                stacks[self._stack_name(request)][name] = request

        jobs, device = [], self.options.device
        for stack in stacks.values():
            members = list(stack.values())
            needs = [self._places[self._name(s)] for each in members if (s := start_of(each))]
            # Rounding depends on a run's stack, so the name covers this one and its starts'.
            name = digest([list(stack), [(job.name, k) for job, k in needs], device])
            causes = [cause for member in members for cause in self._causes(member)]
            jobs.append(job := Job(name, runs.train, (members, device), causes, needs))
            self._members[job] = members
            self._places |= {run: (job, number) for number, run in enumerate(stack)}
        return jobs

    def _stack_name(self, request: Request) -> str:
        """What the members of a stack have in common: the name of its first seed's run."""
        app, method, stage, seed = request
        size = self._stack_size(request)
        if not size:
            return self._name(request)
        if stage == "target":  # heads are alike, whichever source they read
            method = replace(method, features=None, **SOURCE_FIELDS)
        # A small stack keeps within a block of five seeds, which a quick run repeats.
        place_in_stack = seed % size if size >= 5 else seed % 5 % size
        return self._name(Request(app, method, stage, seed - place_in_stack))

    def _stack_size(self, request: Request) -> int:
        """How many seeds share a job, or 0 for no stack. A large network gains little."""
        app, method, stage, _ = request
        if stage == "source" and method.corrupt:
            return 0
        weights = self._weights_to_stack(request)
        if weights is None:
            return 0
        if weights < 20_000:
            if stage == "source":
                return 5
            return 30 if weights < 1000 else 10
        if isinstance(app, PaperApplication):
            batch = app.schedule(stage).batch
            if weights * batch < 40e6:
                return min(max(2, 1000 // batch), 5)  # about 1,000 rows in a step
        if stage == "source":
            return 0
        return 2 if weights < 80_000 else 1

    def _weights_to_stack(self, request: Request) -> int | None:
        """How many weights the run trains, or None if it cannot be stacked."""
        app, method, stage, seed = request
        is_frozen = method.transfers and not method.fine_tunes
        head_only = stage == "target" and (is_frozen or method.skips_features)
        settings = self._describe(app, {"alpha", "target_size"}).values()
        key = digest([[each.digest for each in settings], stage, head_only])
        if key not in self._weights:
            with seeded(0):
                network = app.new_network(stage, seed)
            trained = app.parts(network).head if head_only else network
            self._weights[key] = count_parameters(trained) if can_stack(trained) else None
            is_users = stage == "source" and not isinstance(app, PaperApplication)
            if is_users and app.task(stage, seed).train[0].nbytes > 2**26:
                self._weights[key] = None  # each seed of a stack would hold a copy of that
        return self._weights[key]

    def _references(self, request: Request) -> Job:
        app, method, _, seed = request
        unread = DECODER_SETTINGS | {"feature_layer", "source_schedule", "target_schedule"}
        unread |= {"target_size", "target_valid_size"} & app.ignored("source", method)
        causes = list(self._describe(app, unread).values())
        name = digest([[each.digest for each in causes], seed])
        return Job(name, runs.references, (app, seed), causes)
