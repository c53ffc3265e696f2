"""What an application supplies to the two stages: its data, networks and losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn

from recontl.settings import Experiment, Schedule, Stage

Measure = Callable[[Tensor, Tensor], Tensor]
Profiles = Mapping[str, tuple[Schedule, Schedule]]


@dataclass(frozen=True)
class Task:
    """Data and an objective.

    A data set is `(inputs, labels)` as arrays or tensors, or a `DataLoader` of such pairs. It may
    be inputs alone, and then the loss receives the inputs, unscaled, in place of labels.
    """

    train: Any
    loss: Measure  #: (outputs, labels) → the mean over the batch.
    _: KW_ONLY
    valid: Any = None  #: Chooses the checkpoint.
    test: Any = None  #: Only ever scored.
    metrics: Mapping[str, Measure] = field(default_factory=dict)  #: Averaged, and reported.
    schedule: Schedule = field(default_factory=Schedule)
    maximise: str | None = None  #: The metric that chooses the checkpoint, in place of the loss.


class Application(ABC):
    """A source task and a target task on the same inputs."""

    #: Whether the networks are dense and the losses keep a leading model axis, as `Stack` needs.
    stacks: ClassVar[bool] = False
    if TYPE_CHECKING:
        alpha: float

    @property
    @abstractmethod
    def experiment(self) -> str:
        """Its name in the table of results."""

    @property
    @abstractmethod
    def layer_name(self) -> str:
        """The feature layer, in both stages' networks."""

    @abstractmethod
    def task(self, stage: Stage, seed: int) -> Task:
        """Data sets are tuples of tensors. A third tensor is I(p), if that is not the input."""

    @abstractmethod
    def new_network(self, stage: Stage, seed: int) -> nn.Module:
        """A new network from the raw input to the task's output, drawn from torch's generator."""

    @abstractmethod
    def new_decoder(self) -> nn.Module:
        """A new network from the feature layer to I(p)."""

    def references(self, stage: Stage, seed: int) -> dict[str, Tensor]:
        """What each method that does not learn gives for the test set."""
        return {}

    def for_source(self, reconstructs: bool) -> Self:
        """A copy without the settings that the source stage ignores, so that runs can share it."""
        return self

    def check_comparable(self, tuning: bool) -> None:  # noqa: B027
        """Raise an error if a comparison would have nothing to score, or to tune on."""

    def abundant(self) -> Self:
        """A copy with plenty of target data."""
        raise ValueError(f"{self.experiment} has no way to get more target data")


class PaperApplication(Experiment, Application):
    """An application that is described by its settings alone, so its runs can be kept."""

    stacks: ClassVar[bool] = True
    if TYPE_CHECKING:
        feature_layer: int

    @property
    def layer_name(self) -> str:
        return f"relu{self.feature_layer}"

    @abstractmethod
    def profiles(self) -> Profiles:
        """The source and target schedules of each profile."""

    def schedule(self, stage: Stage) -> Schedule:
        """The stage's own schedule if one was given, and otherwise the profile's."""
        source, target = self.profiles()[self.profile]
        if stage == "source":
            return self.source_schedule or source
        return self.target_schedule or target

    def for_source(self, reconstructs: bool) -> Self:
        ignored = self.target_only + (() if reconstructs else self.decoder_only)
        fields = type(self).model_fields
        return self.model_copy(update={k: fields[k].default for k in ignored if k in fields})


SMOKE = (
    Schedule(steps=20, batch=256, rate=3e-3, one_cycle=True, validate_every=10),
    Schedule(steps=20, batch=32, validate_every=10),
)


def derive(seed: int, *purpose: str) -> int:
    """An independent seed for each purpose, so that no random stream shifts another."""
    entropy = [seed, *(crc32(word.encode()) for word in purpose)]
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]) >> 1


@contextmanager
def seeded(seed: int, *purpose: str) -> Iterator[None]:
    """Seed torch for a while, and then give the caller's random state back."""
    with torch.random.fork_rng(devices=range(torch.cuda.is_initialized())):
        torch.manual_seed(derive(seed, *purpose))
        yield
