"""The D2D application: objectives, data sets and the paper's dense networks."""

from functools import lru_cache, partial
from math import log
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from recontl.application import SMOKE, PaperApplication, Task, derive
from recontl.d2d.channels import PAPER, simulate
from recontl.d2d.solvers import balance, coupling, fractional_programming, max_min_powers, sinr
from recontl.networks import Standardise, mlp
from recontl.settings import D2DScenario, D2DSettings, Schedule, Stage

SOURCE_SIZES = {"paper": 500_000, "fast": 200_000, "smoke": 2_000}
SCHEDULES = {
    "paper": (
        Schedule(epochs=200, batch=2000, rate=1e-3, validate_every=50),
        Schedule(epochs=25_000, batch=100, rate=2e-5),
    ),
    "fast": (
        Schedule(steps=6000, batch=500, rate=4e-3, one_cycle=True, validate_every=200),
        Schedule(steps=8000, batch=100, rate=2e-5, validate_every=100),
    ),
    "smoke": SMOKE,
}
FAST_HEAD_RATE = 1e-3  # covers in 8,000 steps the way that the paper's rate covers in 250,000
CIRCUIT_POWER = 0.1  # what each link spends apart from transmitting, as a fraction of P


# Objectives: powers (…, N) and couplings (…, N, N + 1) → (…), with rates as ln(1 + SINR).
def sum_rate(powers: Tensor, coupled: Tensor) -> Tensor:
    return sinr(powers, coupled).log1p().sum(-1)


def min_rate(powers: Tensor, coupled: Tensor) -> Tensor:
    return sinr(powers, coupled).min(-1).values.log1p()


def fairness(powers: Tensor, coupled: Tensor) -> Tensor:
    """The geometric mean of the rates, which is greatest at the proportionally fair powers."""
    return sinr(powers, coupled).log1p().clamp(min=1e-12).log().mean(-1).exp()


def efficiency(powers: Tensor, coupled: Tensor) -> Tensor:
    """The sum rate over the power spent, in units of P."""
    return sum_rate(powers, coupled) / (powers + CIRCUIT_POWER).sum(-1)


OBJECTIVES = {
    "sum-rate": sum_rate,
    "min-rate": min_rate,
    "fairness": fairness,
    "efficiency": efficiency,
}


class PowerControl(D2DSettings, PaperApplication):
    """Sum rate → min rate. Networks take the N² gains times P/σ², and give N powers."""

    scenario: D2DScenario = PAPER
    gains: np.ndarray | None = None  #: Layouts to split, in place of simulating them.

    @property
    def experiment(self) -> str:
        return "d2d"

    def objective(self, stage: Stage) -> str:
        return "sum-rate" if (stage == "source") != self.swap else self.target_objective

    def layouts(self, part: str, seed: int) -> np.ndarray:
        """The gains of "source", "source-valid", "target", "target-valid" or "test"."""
        sizes = {
            "test": 2000,
            "source-valid": 5000,
            "target-valid": self.target_valid_size,
            "target": self.target_size,
            "source": SOURCE_SIZES[self.profile],
        }
        if self.gains is None:
            return _simulated(sizes[part], self.scenario, derive(seed, part))
        order = np.random.default_rng(derive(seed, "split")).permutation(len(self.gains))
        ends = np.cumsum(list(self.file_sizes().values()))
        return self.gains[np.split(order, ends)[list(sizes).index(part)][: sizes[part]]]

    def file_sizes(self) -> dict[str, int]:
        """How `gains` is split: the paper's sizes, shrunk to leave the source most of it."""
        total = 0 if self.gains is None else len(self.gains)
        if total < 200:
            raise ValueError(f"{total} layouts are too few to split: at least 200 are needed")
        sizes = {
            "test": min(2000, total // 10),
            "source-valid": min(5000, total // 10),
            "target-valid": min(self.target_valid_size, total // 10),
            "target": min(self.target_size, total // 10),
        }
        return sizes | {"source": min(SOURCE_SIZES[self.profile], total - sum(sizes.values()))}

    def inputs(self, gains: np.ndarray) -> Tensor:
        """Layouts as the network takes them."""
        snr = self.scenario.over_noise(self.scenario.power_dbm)
        return torch.from_numpy(gains * snr).float().flatten(1)

    def data(self, part: str, seed: int) -> tuple[Tensor, ...]:
        gains = self.layouts(part, seed)
        return self.inputs(gains), coupling(torch.from_numpy(gains), self.scenario).float()

    def task(self, stage: Stage, seed: int) -> Task:
        name = self.objective(stage)
        objective, mbps = OBJECTIVES[name], self.scenario.bandwidth_hz / 1e6 / log(2)
        metric = "rate_mbps"
        if name == "efficiency":
            metric, mbps = "mbit_per_joule", mbps / 10 ** (self.scenario.power_dbm / 10 - 3)
        hurried = self.profile == "fast" and not self.target_schedule
        return Task(
            self.data(stage, seed),
            lambda powers, coupled: -objective(powers, coupled).mean(-1),
            valid=self.data(f"{stage}-valid", seed),
            test=self.data("test", seed),
            metrics={
                metric: lambda powers, coupled: mbps * objective(powers, coupled),
                "power_pct": lambda powers, _: 100 * powers.mean(-1),
                "above_0db_pct": lambda x, coupled: 100.0 * (sinr(x, coupled).amin(-1) > 1),
            },
            schedule=self.schedule(stage, SCHEDULES),
            head_rate=FAST_HEAD_RATE if hurried else None,
        )

    def widths(self) -> list[int]:
        n = self.scenario.links
        return [n * n, 3 * n * n // 2, 3 * n * n // 2, n * n, 4 * n, 2 * n, n]

    def network(self, stage: Stage, seed: int) -> nn.Module:
        if self.gains is None:
            scale = _statistics(self.scenario, self.profile, seed)
        else:
            scale = Standardise.of(self.inputs(self.layouts("source", seed)))
        return mlp(self.widths(), Standardise(scale.mean, scale.std), nn.Sigmoid())

    def decoder(self) -> nn.Module:
        inputs = self.scenario.links**2
        return mlp([self.widths()[self.feature_layer], 2 * inputs, inputs])

    def references(self, stage: Stage, seed: int) -> dict[str, Tensor]:
        gains = self.layouts("test", seed)
        rng = np.random.default_rng(derive(seed, "random"))
        solvers = {
            "sum-rate": {"fp": fractional_programming},
            "min-rate": {"optimum": max_min_powers, "heuristic": partial(balance, steps=1)},
        }.get(self.objective(stage), {})
        powers = {name: solver(gains, self.scenario) for name, solver in solvers.items()}  # type: ignore[attr-defined]
        powers |= {"full": np.ones(gains.shape[:2]), "random": rng.random(gains.shape[:2])}
        return {name: torch.tensor(x).float() for name, x in powers.items()}

    def for_source(self, reconstructs: bool) -> Self:
        # The target's settings also fix a file's split, and a swapped source's objective.
        return self if self.gains is not None or self.swap else super().for_source(reconstructs)

    def abundant(self) -> Self:
        schedule = SCHEDULES["smoke" if self.profile == "smoke" else "fast"][0]
        size = SOURCE_SIZES[self.profile]
        return self.replace(target_size=min(size, 200_000), target_schedule=schedule)


@lru_cache(maxsize=4)  # the source set serves both the statistics and the task
def _simulated(n: int, scenario: D2DScenario, seed: int) -> np.ndarray:
    return simulate(n, scenario, seed=seed).gains


@lru_cache(maxsize=32)
def _statistics(scenario: D2DScenario, profile: str, seed: int) -> Standardise:
    """The mean and deviation of each input over the source training set."""
    app = PowerControl.model_validate({"scenario": scenario, "profile": profile})
    return Standardise.of(app.inputs(app.layouts("source", seed)))
