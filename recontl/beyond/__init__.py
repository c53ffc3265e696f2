"""The paper's method with better parts. No target stage here has a validation set."""

from recontl.application import SMOKE, Profiles
from recontl.settings import Schedule


def one_cycle(source: Schedule, target: Schedule) -> Profiles:
    """Both schedules with an annealed rate, which makes the last checkpoint a good one."""
    first, second = (each.replace(one_cycle=True, validate_every=500) for each in (source, target))
    return {"paper": (first, second), "fast": (first, second), "smoke": SMOKE}
