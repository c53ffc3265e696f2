"""How a job gets to a worker, which runs it only if it would run the caller's very code.

A user's own modules travel by value, as they are now. The package does not travel, so a
worker compares its copy with the caller's. A job that a worker turns down runs in the
caller's process.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import cloudpickle
import torch

from recontl.engine.runs import ONE_AT_A_TIME, Arrays
from recontl.fingerprints import Fingerprint
from recontl.package_state import package_state

Work = Callable[[], Arrays]


def state_of(modules: Iterable[str]) -> tuple[dict[str, str], str]:
    """What this process would run: these modules of the package, and torch's default type."""
    return package_state(modules), str(torch.get_default_dtype())


def pack(work: Work, definitions: Sequence[Any], state: tuple) -> bytes:
    """The work, and what a worker must agree with. It is empty if the work cannot be sent."""
    names = {d.__name__ if isinstance(d, ModuleType) else d.__module__ for d in definitions}
    names -= {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    with ExitStack() as undo:
        for module in filter(None, map(sys.modules.get, names)):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps((work, definitions, Fingerprint(definitions).digest, state))
        except Exception:  # each thing that cannot be sent fails in its own way
            return b""


def open_and_run(parcel: bytes) -> Arrays | None:
    """In a worker: the work's result, or None if this process has other code."""
    with ONE_AT_A_TIME:
        try:
            work, definitions, fingerprint, state = cloudpickle.loads(parcel)
        except Exception:  # such as a module that only the caller can import
            return None
        if Fingerprint(definitions).digest != fingerprint or state_of(state[0]) != state:
            return None
        return _run(work)


def run_here(work: Work) -> Arrays:
    """In the caller's process, whose code may have been patched since it cached some data."""
    modules = [module for name, module in sys.modules.items() if name.startswith("recontl.")]
    caches = [v for module in modules for v in vars(module).values() if hasattr(v, "cache_clear")]
    try:
        for cache in caches:
            cache.cache_clear()
        return _run(work)
    finally:
        for cache in caches:
            cache.cache_clear()


def _run(work: Work) -> Arrays:
    """On one thread, which makes the rounding repeatable."""
    with ONE_AT_A_TIME:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        # Adam's averages for a dead unit sink to denormal numbers, which are slow.
        torch.set_flush_denormal(True)
        try:
            return work()
        finally:
            torch.set_num_threads(threads)
            torch.set_flush_denormal(False)
