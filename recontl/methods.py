"""A method is data: what the source stage minimises, and what the target stage trains."""

from dataclasses import dataclass, replace
from itertools import product


@dataclass(frozen=True)
class Method:
    name: str
    learns_source: bool = True  #: L_S is in the source loss.
    reconstructs: bool = False  #: α·L_R is in the source loss.
    transfers: bool = True  #: The target stage freezes the source's feature stage.
    fine_tunes: bool = False  #: After the head, every layer is trained.
    abundant: bool = False  #: The target task has plenty of data.
    #: Target (rate, weight decay) pairs, of which validation chooses one. None: the task's own.
    grid: tuple[tuple[float, float], ...] | None = None


GRID = tuple(product((5e-5, 2e-4, 1e-3, 5e-3), (0.0, 0.5)))

_PAPER = (
    Method("regular", transfers=False),
    Method("conventional"),
    Method("reconstruction", reconstructs=True),
)
PAPER_METHODS = tuple(method.name for method in _PAPER)

METHODS = {
    method.name: method
    for method in (
        *_PAPER,
        *(replace(method, name=f"{method.name}-tuned", grid=GRID) for method in _PAPER),
        Method("fine-tuned", reconstructs=True, fine_tunes=True),
        Method("decoder-only", learns_source=False, reconstructs=True),
        Method("random-features", learns_source=False),
        Method("abundant", transfers=False, abundant=True),
    )
}


def find_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    return METHODS[method]
