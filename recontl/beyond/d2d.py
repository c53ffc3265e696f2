"""D2D power control with a graph network."""

from dataclasses import replace
from typing import ClassVar, Literal

from torch import Tensor, nn

from recontl.application import Profiles, Task
from recontl.beyond import one_cycle
from recontl.d2d.graph import Read, graph_network, neighbourhoods
from recontl.d2d.power_control import PowerControl
from recontl.d2d.solvers import sinr
from recontl.settings import NonNegative, Schedule, SetSize, Stage

SOURCE = Schedule(steps=6000, batch=128, rate=6e-3)
TARGET = {
    "generic": Schedule(steps=2500, batch=32, rate=8e-3, weight_decay=0.3),
    "unrolled": Schedule(steps=400, batch=20, rate=2e-3),
}


def soft_min_loss(powers: Tensor, coupled: Tensor, sharpness: float = 15.0) -> Tensor:
    """Minus a smooth minimum of the log SINRs, so that every weak link gives a gradient."""
    log_sinr = sinr(powers, coupled).clamp(min=1e-30).log()
    return (-sharpness * log_sinr).logsumexp(-1).mean() / sharpness


class GraphPowerControl(PowerControl):
    """Sum rate → min rate. Networks take the coupling [F | v]."""

    stacks: ClassVar[bool] = False
    target_only: ClassVar[tuple[str, ...]] = (*PowerControl.target_only, "head")

    head: Literal["generic", "unrolled"] = "generic"
    alpha: NonNegative = 30.0
    target_size: SetSize = 100

    @property
    def experiment(self) -> str:
        return "d2d-graph" if self.head == "generic" else "d2d-unrolled"

    @property
    def layer_name(self) -> str:
        return "features"

    def profiles(self) -> Profiles:
        return one_cycle(SOURCE, TARGET[self.head])

    def data(self, part: str, seed: int) -> tuple[Tensor, ...]:
        _, coupled = super().data(part, seed)
        return (
            (coupled, coupled, neighbourhoods(coupled)) if "source" in part else (coupled, coupled)
        )

    def task(self, stage: Stage, seed: int) -> Task:
        task = super().task(stage, seed)
        if stage == "source":
            return task
        loss = soft_min_loss if self.head == "generic" else task.loss
        return replace(task, loss=loss, valid=None)

    def new_network(self, stage: Stage, seed: int) -> nn.Module:
        return graph_network("sum-rate" if stage == "source" else self.head)

    def new_decoder(self) -> nn.Module:
        return Read(24)
