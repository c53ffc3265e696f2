"""The MISO application: objectives, data sets and the paper's dense networks."""

from copy import deepcopy
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from recontl.application import SMOKE, PaperApplication, Profiles, Task, derive
from recontl.miso.channels import (
    PAPER,
    REGION_M,
    Sensing,
    Users,
    bayes,
    draw_sensing,
    factors,
    gaussian,
    simulate,
)
from recontl.networks import Standardise, mlp
from recontl.settings import MisoScenario, MisoSettings, Schedule, Stage

SOURCE_SIZES = {"paper": 100_000, "fast": 100_000, "smoke": 2_000}
SCHEDULES = {
    "paper": (
        Schedule(epochs=150, batch=5000, rate=5e-4),
        Schedule(epochs=1000, batch=100, rate=5e-5),
    ),
    "fast": (
        Schedule(steps=4000, batch=256, rate=3e-3, one_cycle=True, validate_every=200),
        Schedule(steps=5000, batch=100, rate=5e-5, validate_every=100),
    ),
    "smoke": SMOKE,
}
FEATURE_WIDTHS = (150, 150, 150, 100)


def as_reals(values: Tensor) -> Tensor:
    """(user, station, k) complex → (user, 6k) real, with each real part before its imaginary."""
    return torch.view_as_real(values.resolve_conj().contiguous()).flatten(1)


class UnitBeams(nn.Module):
    """Scales 96 reals to one beamformer of unit norm for each of the three stations."""

    def forward(self, x: Tensor) -> Tensor:
        beams = x.unflatten(-1, (3, -1))
        return (beams * (beams * beams).sum(-1, keepdim=True).rsqrt()).flatten(-2)


class InRegion(nn.Module):
    """A sigmoid, scaled to the region in metres."""

    def forward(self, x: Tensor) -> Tensor:
        return REGION_M[0] + (REGION_M[1] - REGION_M[0]) * x.sigmoid()


def squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean over all entries: (…, batch, k) → (…). It ignores any further label columns."""
    wanted = labels[..., : outputs.shape[-1]]
    return nn.functional.mse_loss(outputs, wanted, reduction="none").mean((-2, -1))


def beam_labels(channels: Tensor) -> Tensor:
    """The 96 reals of h/‖h‖, which the loss reads, and then ‖h‖² for each station."""
    strength = channels.abs().square().sum(-1)
    return torch.cat([as_reals(channels / strength[..., None].sqrt()), strength], -1)


def beam_gain(beams: Tensor, labels: Tensor) -> Tensor:
    """|hᴴw|² for each user and station."""
    w, direction = (
        torch.view_as_complex(x[:, :96].reshape(-1, 3, 16, 2).contiguous()) for x in (beams, labels)
    )
    return labels[:, 96:] * torch.linalg.vecdot(direction, w).abs().square()


def error_m(estimates: Tensor, positions: Tensor) -> Tensor:
    return (estimates - positions).norm(dim=-1)


def complex_statistics(reals: Tensor) -> Standardise:
    """Subtracts each complex entry's mean μ, and divides it by √E|r − μ|²."""
    each = Standardise.of(reals)
    return Standardise(each.mean, each.std.view(-1, 2).norm(dim=-1).repeat_interleave(2))


class Localisation(MisoSettings, PaperApplication):
    """Beamforming → localisation. Networks take the measurements over σ, as reals."""

    scenario: MisoScenario = PAPER

    @property
    def experiment(self) -> str:
        return "miso"

    def beamforms(self, stage: Stage) -> bool:
        return (stage == "source") != self.swap

    def sensing(self, seed: int) -> Sensing:
        return draw_sensing(self.scenario, seed=derive(seed, "sensing"))

    def users(self, part: str, seed: int) -> Users:
        """The users of "source", "source-valid", "target", "target-valid" or "test"."""
        sizes = {
            "source": SOURCE_SIZES[self.profile],
            "source-valid": 5000,
            "target": self.target_size,
            "target-valid": self.target_valid_size,
            "test": 2000,
        }
        return simulate(sizes[part], self.scenario, seed=derive(seed, part))

    def inputs(self, users: Users, seed: int) -> Tensor:
        """Users as the network takes them."""
        return as_reals(self.sensing(seed).measure(users.channels, users.noise))

    def common_information(self, users: Users) -> Tensor:
        """I(p) before it is standardised, if it is not the input."""
        if self.common == "factors":
            return factors(users.positions_m).flatten(1)
        return as_reals(users.channels)

    def profiles(self) -> Profiles:
        return SCHEDULES

    def task(self, stage: Stage, seed: int) -> Task:
        sets = [self.users(part, seed) for part in (stage, f"{stage}-valid", "test")]
        beamforms = self.beamforms(stage)
        data = [
            [self.inputs(u, seed), beam_labels(u.channels) if beamforms else u.positions_m]
            for u in sets
        ]
        if stage == "source" and self.common != "input":
            common = [self.common_information(users) for users in sets]
            scale = Standardise.of(common[0])
            data = [[*each, scale(values)] for each, values in zip(data, common, strict=True)]

        snr = self.scenario.over_noise(self.scenario.station_power_dbm)
        beam_metrics = {
            "snr_db": lambda w, labels: 10 * (snr * beam_gain(w, labels).sum(-1)).log10(),
            "gain_db": lambda w, labels: 10 * beam_gain(w, labels).log10(),
        }
        train, valid, test = map(tuple, data)
        return Task(
            train,
            squared_error,
            valid=valid,
            test=test,
            metrics=beam_metrics if beamforms else {"error_m": error_m},
            schedule=self.schedule(stage),
        )

    def scaling(self, seed: int) -> nn.Module:
        """What comes before the first dense layer."""
        return deepcopy(_statistics(self.scenario, self.profile, seed))

    def new_network(self, stage: Stage, seed: int) -> nn.Module:
        scale, trunk = self.scaling(seed), [6 * self.scenario.pilots, *FEATURE_WIDTHS]
        if self.beamforms(stage):
            return mlp([*trunk, 100, 100, 96], scale, UnitBeams())
        return mlp([*trunk, 125, 100, 75, 50, 2], scale, InRegion())

    def new_decoder(self) -> nn.Module:
        outputs = {"factors": 9, "channel": 96, "input": 6 * self.scenario.pilots}[self.common]
        return mlp([FEATURE_WIDTHS[self.feature_layer - 1], 50, 50, outputs])

    def references(self, stage: Stage, seed: int) -> dict[str, Tensor]:
        users, sensing = self.users("test", seed), self.sensing(seed)
        if self.beamforms(stage):
            random = gaussian(users.channels.shape, np.random.default_rng(derive(seed, "random")))
            beams = {"perfect": users.channels, "random": random}
            return {name: UnitBeams()(as_reals(w)) for name, w in beams.items()}
        return {
            "bayes": bayes(sensing.measure(users.channels, users.noise), sensing, self.scenario),
            "centre": torch.full_like(users.positions_m, sum(REGION_M) / 2),
        }

    def abundant(self) -> Self:
        schedule = SCHEDULES["smoke" if self.profile == "smoke" else "fast"][0]
        return self.replace(target_size=SOURCE_SIZES[self.profile], target_schedule=schedule)


@lru_cache(maxsize=32)
def _statistics(scenario: MisoScenario, profile: str, seed: int) -> Standardise:
    """The statistics of the measurements over the source training set."""
    app = Localisation.model_validate({"scenario": scenario, "profile": profile})
    return complex_statistics(app.inputs(app.users("source", seed), seed))
