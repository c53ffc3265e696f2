"""Transfer learning with reconstruction loss (Cui and Yu, 2024), independently replicated."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recontl.application import Task
    from recontl.experiment import compare
    from recontl.problem import Problem
    from recontl.settings import Schedule
    from recontl.stages import train_source, train_target

__all__ = ["Problem", "Schedule", "Task", "compare", "train_source", "train_target"]

# The source as it was imported, so that `fingerprint` can notice an edit under a live kernel.
_SOURCE = {str(path): path.read_bytes() for path in Path(__file__).parent.rglob("[!.]*.py")}

_HOMES = {
    "Problem": "problem",
    "Schedule": "settings",
    "Task": "application",
    "compare": "experiment",
    "train_source": "stages",
    "train_target": "stages",
}


def __getattr__(name: str) -> object:
    """Import on first use: torch takes seconds to load, and the command line must not wait."""
    if name in _HOMES:
        return getattr(import_module(f"recontl.{_HOMES[name]}"), name)
    if name in ("d2d", "miso", "mnist", "plots", "summary"):
        return import_module(f"recontl.{name}")
    raise AttributeError(f"module 'recontl' has no attribute {name!r}")
