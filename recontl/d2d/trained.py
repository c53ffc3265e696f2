"""The graph networks that ship with the package, for a user's own channels."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from safetensors.torch import load_file
from torch import Tensor

from recontl.application import seeded
from recontl.d2d.channels import PAPER
from recontl.d2d.graph import graph_network
from recontl.d2d.references import Array, solve
from recontl.files import HOME
from recontl.settings import D2DScenario

WEIGHTS = Path("results", "fast", "beyond")  # the beyond notebook writes them with its results


def pretrained(objective: Literal["min-rate", "sum-rate"]) -> Callable[..., Array]:
    """A function `(gains, scenario)` → powers, like `max_min_powers`, for up to 500 links.

    The networks were trained on the paper's 10-link layouts, and the sum-rate one at many
    levels of noise. `docs/channels.md` gives the range in which they have been measured.

    Args:
        objective: What the powers are to maximise.

    Example:
        >>> from recontl.d2d import simulate
        >>> pretrained("min-rate")(simulate(5).gains).shape
        (5, 10)
    """
    if objective not in ("min-rate", "sum-rate"):
        raise ValueError(f"there is no model for {objective!r}; choose min-rate or sum-rate")
    with seeded(0):
        network = graph_network("unrolled" if objective == "min-rate" else "sum-rate").eval()
    network.load_state_dict(load_file(HOME / WEIGHTS / f"pretrained-{objective}.safetensors"))

    def powers(gains: Array, scenario: D2DScenario = PAPER) -> Array:
        network.to(gains.device if isinstance(gains, Tensor) else "cpu")
        return solve(lambda coupled: network(coupled.float()).double(), gains, scenario)

    return powers
