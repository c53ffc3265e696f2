"""Every setting of the three applications, with its default and its valid range.

Nothing here imports torch, so a bad value is refused in a fraction of a second.
"""

import json
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _from_text(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value  # papermill's -p gives text


Real = Annotated[float, BeforeValidator(_no_flag)]
Whole = Annotated[int, BeforeValidator(_no_flag)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Decibels = Annotated[Real, Field(ge=-300, le=300)]
Count = Annotated[Whole, Field(ge=1)]
SetSize = Annotated[Count, Field(le=1_000_000)]
Digit = Annotated[Whole, Field(ge=0, le=9)]
Profile = Literal["smoke", "fast", "paper"]
Stage = Literal["source", "target"]


class Settings(BaseModel):
    """Immutable, checked values. An unknown name is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True
    )

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some values changed."""
        return type(self)(**dict(self) | changes)


class Schedule(Settings):
    """How one stage is trained, with Adam."""

    epochs: Count = 100
    steps: Count | None = None  #: If given, the length in steps, and `epochs` is not used.
    batch: Count = 64
    rate: Positive = 1e-3
    weight_decay: NonNegative = 0.0  #: Decoupled, as in AdamW.
    one_cycle: bool = False  #: Warm up to `rate` and anneal, in place of a constant rate.
    validate_every: Count | None = None  #: In steps. By default, after each epoch.


class Radio(Settings):
    """What the two wireless scenarios share."""

    bandwidth_hz: Positive = 5e6
    noise_dbm_per_hz: Decibels = -150.0

    def over_noise(self, power_dbm: float) -> float:
        """P / σ², linear, where σ² is the noise power in the band."""
        return 10 ** ((power_dbm - self.noise_dbm_per_hz) / 10) / self.bandwidth_hz


MAX_LINKS = 500


def check_dense(links: int) -> None:
    """The paper's dense network has about 5·N⁴ weights, which is 33 million at 50 links."""
    if not 2 <= links <= 50:
        raise ValueError(f"links must be from 2 to 50 for the paper's dense network, not {links}")


class D2DScenario(Radio):
    """Device-to-device links in a square. The defaults are the paper's first setting."""

    links: Annotated[Whole, Field(ge=1, le=MAX_LINKS)] = 10
    side_m: Positive = 150.0
    min_link_m: Positive = 5.0
    max_link_m: Positive = 25.0
    clearance_m: Positive = 5.0  #: Least distance from a receiver to another link's transmitter.
    power_dbm: Decibels = 30.0  #: P, the most that a transmitter may use.
    carrier_hz: Positive = 50e9
    antenna_height_m: Positive = 1.5
    antenna_gain_db: Decibels = 6.0  #: On the direct links only.
    shadowing_db: Annotated[NonNegative, Field(le=30)] = 0.0  #: Standard deviation; 8 is usual.
    fading: bool = False  #: Rayleigh.

    @model_validator(mode="after")
    def _links_fit(self) -> Self:
        if self.min_link_m > self.max_link_m:
            raise ValueError(f"min_link_m must be at most max_link_m ({self.max_link_m:g})")
        if self.min_link_m > self.side_m / 2:
            raise ValueError(f"side_m must be at least twice min_link_m ({self.min_link_m:g})")
        return self


class MisoScenario(Radio):
    """Three base stations and one user. The defaults are the paper's."""

    pilots: Annotated[Whole, Field(ge=1, le=16)] = 4
    pilot_power_dbm: Decibels = 30.0
    station_power_dbm: Decibels = 40.0
    rician_factor: NonNegative = 10.0  #: ε: line-of-sight power over scattered power.
    phase_step_rad: Positive = 1.0  #: φ = 2π · antenna spacing / wavelength.


class Experiment(Settings):
    """What the paper's applications share."""

    #: Settings that only the target stage reads, and those that only L_R reads.
    target_only: ClassVar[tuple[str, ...]] = ("target_size", "target_valid_size", "target_schedule")
    decoder_only: ClassVar = ("alpha", "feature_layer", "common")

    profile: Profile = "fast"
    source_schedule: Schedule | None = None  #: Replaces the profile's.
    target_schedule: Schedule | None = None


class MnistSettings(Experiment):
    target_only: ClassVar[tuple[str, ...]] = (*Experiment.target_only, "target_digit")

    dataset: Literal["mnist", "fashion"] = "mnist"
    budget: Literal["A", "B"] = "A"
    digits: Annotated[tuple[Digit, ...], BeforeValidator(_from_text)] = (0, 1, 8)
    source_digit: Digit = 1
    target_digit: Digit = 8
    alpha: NonNegative = 5.0
    feature_layer: Annotated[Whole, Field(ge=1, le=3)] = 2
    target_size: Annotated[Count, Field(le=10_000)] | None = None  #: None: the budget's.
    target_valid_size: Annotated[Count, Field(le=500)] | None = None

    @model_validator(mode="after")
    def _digits_agree(self) -> Self:
        if len(set(self.digits)) < max(len(self.digits), 2):
            raise ValueError(f"digits must be two or more different digits, not {self.digits}")
        for name in ("source_digit", "target_digit"):
            if getattr(self, name) not in self.digits:
                raise ValueError(f"{name} must be one of the digits {list(self.digits)}")
        return self


class D2DSettings(Experiment):
    target_only: ClassVar[tuple[str, ...]] = (*Experiment.target_only, "target_objective")

    alpha: NonNegative = 3.0
    feature_layer: Annotated[Whole, Field(ge=1, le=5)] = 3
    target_size: SetSize = 1000
    target_valid_size: SetSize = 5000
    target_objective: Literal["min-rate", "fairness", "efficiency"] = "min-rate"
    swap: bool = False  #: Learn the min rate first, and transfer to the sum rate.


class MisoSettings(Experiment):
    alpha: NonNegative = 4.0
    feature_layer: Annotated[Whole, Field(ge=1, le=4)] = 4
    common: Literal["factors", "channel", "input"] = "factors"
    target_size: SetSize = 500
    target_valid_size: SetSize = 5000
    swap: bool = False  #: Learn localisation first, and transfer to beamforming.
