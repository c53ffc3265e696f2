"""Runs jobs side by side, keeps what they return, and reuses it while nothing has changed."""

import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from pickle import PicklingError
from tempfile import TemporaryDirectory

import numpy as np
import torch
from joblib import cpu_count
from tqdm import tqdm

from recontl import store
from recontl.fingerprint import Fingerprint
from recontl.store import Arrays
from recontl.training import report_progress
from recontl.workers import workers

_ONE_AT_A_TIME = threading.Lock()  # torch's random state is shared by a Dask worker's threads


@dataclass(eq=False)
class Job:
    """`function(*arguments, *results of needs)`: the unit of scheduling and of reuse."""

    function: Callable[..., Arrays]
    arguments: tuple[object, ...]
    needs: tuple["Job", ...] = ()

    def __post_init__(self) -> None:
        reader = Fingerprint()
        self.name: str = reader.of(
            [self.function, self.arguments, [job.name for job in self.needs]]
        )
        self.modules = frozenset(reader.modules)
        self.foreign: bool = reader.foreign or any(job.foreign for job in self.needs)


def run_jobs(jobs: Iterable[Job], label: str, scheduler: str | None = None) -> dict[str, Arrays]:
    """The result of each job and of all that it needs, by the job's name."""
    unique = {each.name: each for job in jobs for each in (*job.needs, job)}
    libraries = [version(name) for name in ("torch", "torchvision", "numpy")]
    code, keys, results = {}, {}, {}
    for modules in {job.modules for job in unique.values()}:
        reader = Fingerprint()
        code[modules] = reader.of_code(modules), reader.foreign
        reader.check_unedited()
    for name, job in unique.items():
        digest, patched = code[job.modules]
        if not (job.foreign or patched):
            keys[name] = Fingerprint().of([name, digest, libraries])
            if (kept := store.recall(keys[name])) is not None:
                results[name] = kept

    waiting = [job for name, job in unique.items() if name not in results]
    print(f"{label}: {len(results)} jobs reused, {len(waiting)} to run", file=sys.stderr)
    if not waiting:
        return results

    failures, running = [], dict[Future[Arrays | None], Job]()
    look = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    with (
        TemporaryDirectory() as scratch,
        workers(scheduler) as pool,
        tqdm(
            desc=label, total=len(waiting), bar_format=look, ncols=80, smoothing=0, miniters=0
        ) as bar,
    ):
        # Each local worker writes the share of its job that is done to its place in this file.
        board, places = Path(scratch) / "progress", {job: k for k, job in enumerate(waiting)}
        shares = np.memmap(board, float, "w+", shape=len(waiting))

        def call(job: Job) -> Callable[..., Arrays | None]:
            work = partial(job.function, *job.arguments, *(results[j.name] for j in job.needs))
            return partial(_execute, work, None if scheduler else board, places[job])

        while True:
            ready = [job for job in waiting if all(j.name in results for j in job.needs)]
            # A short queue holds few inputs in memory, and is quick to stop.
            for job in ready if scheduler else ready[: cpu_count() + 1 - len(running)]:
                waiting.remove(job)
                running[pool.submit(call(job), job.modules, code[job.modules][0])] = job
            if not running:
                break
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                try:
                    unsent = isinstance(future.exception(), PicklingError)
                    result = None if unsent else future.result()
                    if result is None and scheduler:
                        raise RuntimeError("the cluster's recontl or Python differs from this one")
                    results[job.name] = result or _execute_here(call(job))
                except FloatingPointError as error:
                    failures.append(str(error))  # the others go on, and are kept
                    continue
                if job.name in keys:
                    store.keep(keys[job.name], results[job.name])
                shares[places[job]] = 1
            bar.update(min(shares.sum(), bar.total) - bar.n)
    if failures:
        raise FloatingPointError("; ".join(failures))
    return results


def _execute_here(call: Callable[[], Arrays | None]) -> Arrays:
    """For a job that no worker can do: a cell has changed its code, or it cannot be sent."""
    for name in [name for name in sys.modules if name.startswith("recontl.")]:
        for value in vars(sys.modules[name]).values():
            getattr(value, "cache_clear", lambda: None)()  # data that the earlier code made
    return call() or {}


def _execute(
    work: Callable[[], Arrays],
    board: Path | None,
    place: int,
    modules: frozenset[str] = frozenset(),
    code: str | None = None,
) -> Arrays | None:
    """Do the work on one thread, or return None if this process does not have the same code."""
    for module in modules:
        import_module(module)
    if code and Fingerprint().of_code(modules) != code:
        return None
    shares = np.memmap(board, float, "r+") if board else np.zeros(place + 1)
    with _ONE_AT_A_TIME:
        threads, token = torch.get_num_threads(), report_progress.set(partial(shares.put, place))
        torch.set_num_threads(1)
        try:
            return work()
        finally:
            torch.set_num_threads(threads)
            report_progress.reset(token)
