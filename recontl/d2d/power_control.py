"""The D2D application: objectives, data sets and the paper's dense networks."""

from functools import lru_cache
from math import log
from typing import Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn

from recontl.application import SMOKE, PaperApplication, Profiles, Task, derive
from recontl.d2d.channels import PAPER, simulate
from recontl.d2d.solvers import balance, coupling, fractional_programming, max_min_powers, sinr
from recontl.networks import Standardise, mlp
from recontl.settings import D2DScenario, D2DSettings, Schedule, Stage, check_dense

SOURCE_SIZES = {"paper": 500_000, "fast": 200_000, "smoke": 2_000}
MOST_GAINS = 120_000_000  # in a source set: beyond 15 links, this limits its size
FEWEST_LAYOUTS = 200
SCHEDULES = {
    "paper": (
        Schedule(epochs=200, batch=2000, rate=1e-3, validate_every=50),
        Schedule(epochs=25_000, batch=100, rate=2e-5),
    ),
    "fast": (
        Schedule(steps=6000, batch=500, rate=4e-3, one_cycle=True, validate_every=200),
        Schedule(steps=15_000, batch=100, rate=1e-4, validate_every=150),
    ),
    "smoke": SMOKE,
}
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

    @model_validator(mode="after")
    def _fits(self) -> Self:
        links = self.scenario.links
        check_dense(links)
        if self.gains is not None:
            if self.gains.shape[1:] != (links, links):
                raise ValueError(
                    f"gains {self.gains.shape} do not have the scenario's {links} links"
                )
            if len(self.gains) < FEWEST_LAYOUTS:
                raise ValueError(
                    f"too few layouts: {len(self.gains)}, and {FEWEST_LAYOUTS} are needed"
                )
        return self

    @property
    def experiment(self) -> str:
        return "d2d"

    def objective(self, stage: Stage) -> str:
        return "sum-rate" if (stage == "source") != self.swap else self.target_objective

    def layouts(self, part: str, seed: int) -> np.ndarray:
        """The gains of "source", "source-valid", "target", "target-valid" or "test"."""
        sizes = self.sizes()
        if self.gains is None:
            return _simulated(sizes[part], self.scenario, derive(seed, part))
        order = np.random.default_rng(derive(seed, "split")).permutation(len(self.gains))
        rows = np.split(order, np.cumsum(list(sizes.values())))[list(sizes).index(part)]
        return self.gains[rows]

    def sizes(self) -> dict[str, int]:
        """The size of each set. Of given gains, each but the source's takes at most a tenth."""
        source = min(SOURCE_SIZES[self.profile], MOST_GAINS // self.scenario.links**2)
        sizes = {
            "test": 2000,
            "source-valid": 5000,
            "target-valid": self.target_valid_size,
            "target": self.target_size,
        }
        if self.gains is not None:
            sizes = {part: min(size, len(self.gains) // 10) for part, size in sizes.items()}
            source = min(source, len(self.gains) - sum(sizes.values()))
        return sizes | {"source": source}

    def inputs(self, gains: np.ndarray) -> Tensor:
        """Layouts as the network takes them."""
        snr = self.scenario.over_noise(self.scenario.power_dbm)
        return torch.from_numpy(gains * snr).float().flatten(1)

    def data(self, part: str, seed: int) -> tuple[Tensor, ...]:
        gains = self.layouts(part, seed)
        return self.inputs(gains), coupling(torch.from_numpy(gains), self.scenario).float()

    def profiles(self) -> Profiles:
        return SCHEDULES

    def task(self, stage: Stage, seed: int) -> Task:
        name = self.objective(stage)
        objective, mbps = OBJECTIVES[name], self.scenario.bandwidth_hz / 1e6 / log(2)
        metric = "rate_mbps"
        if name == "efficiency":
            metric, mbps = "mbit_per_joule", mbps / 10 ** (self.scenario.power_dbm / 10 - 3)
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
            schedule=self.schedule(stage),
        )

    def widths(self) -> list[int]:
        n = self.scenario.links
        return [n * n, 3 * n * n // 2, 3 * n * n // 2, n * n, 4 * n, 2 * n, n]

    def new_network(self, stage: Stage, seed: int) -> nn.Module:
        if self.gains is None:
            scale = _statistics(self.scenario, self.profile, seed)
        else:
            scale = Standardise.of(self.inputs(self.layouts("source", seed)))
        return mlp(self.widths(), Standardise(scale.mean, scale.std), nn.Sigmoid())

    def new_decoder(self) -> nn.Module:
        inputs = self.scenario.links**2
        return mlp([self.widths()[self.feature_layer], 2 * inputs, inputs])

    def references(self, stage: Stage, seed: int) -> dict[str, Tensor]:
        gains = self.layouts("test", seed)
        rng = np.random.default_rng(derive(seed, "random"))
        powers = {}
        if self.objective(stage) == "sum-rate":
            powers["fp"] = fractional_programming(gains, self.scenario)
        elif self.objective(stage) == "min-rate":
            powers["optimum"] = max_min_powers(gains, self.scenario)
            powers["heuristic"] = balance(gains, self.scenario, steps=1)
        powers |= {"full": np.ones(gains.shape[:2]), "random": rng.random(gains.shape[:2])}
        return {name: torch.tensor(x).float() for name, x in powers.items()}

    def for_source(self, reconstructs: bool) -> Self:
        # The target's settings also fix a file's split, and a swapped source's objective.
        return self if self.gains is not None or self.swap else super().for_source(reconstructs)

    def abundant(self) -> Self:
        schedule = SCHEDULES["smoke" if self.profile == "smoke" else "fast"][0]
        size = self.sizes()["source"]
        return self.replace(target_size=min(size, 200_000), target_schedule=schedule)


@lru_cache(maxsize=4)  # the source set serves both the statistics and the task
def _simulated(n: int, scenario: D2DScenario, seed: int) -> np.ndarray:
    return simulate(n, scenario, seed=seed).gains


@lru_cache(maxsize=32)
def _statistics(scenario: D2DScenario, profile: str, seed: int) -> Standardise:
    """The mean and deviation of each input over the source training set."""
    app = PowerControl.model_validate({"scenario": scenario, "profile": profile})
    return Standardise.of(app.inputs(app.layouts("source", seed)))
