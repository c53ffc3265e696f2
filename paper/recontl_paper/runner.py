"""Runs notebooks through papermill, into a folder of their own."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import nbformat
import papermill
import psutil
from loky import cpu_count
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from recontl.files import HOME, IN_CHECKOUT, write
from recontl_paper import folder
from recontl_paper.parameters import notebook_path

KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


def execute_all(
    runs: Mapping[str, Mapping[str, Any]], out: Path, tolerant: bool = False
) -> dict[str, Any]:
    """Each executed notebook, or the error that stopped it. One failure does not stop the others.

    If `tolerant`, a chapter goes on after a cell that fails, and says what it lacks.
    """
    # Those that train come first.
    order = sorted(runs, key=lambda name: bool(runs[name].get("redraw")))
    done: dict[str, Any] = {}

    def attempt(name: str) -> Any:
        # A chapter shows its progress once all those before it are done.
        progress = _ProgressOnly(lambda: len(done) == order.index(name))
        try:
            return _execute(name, runs[name], out, tolerant, progress)
        except papermill.PapermillExecutionError as error:
            reason = " ".join(f"{error.ename}: {error.evalue}".split())
            return RuntimeError(f"{name} stopped in cell {error.exec_count}: {reason}")
        except DeadKernelError:
            return RuntimeError(
                f"{name} stopped because its kernel died, perhaps for lack of memory"
            )

    trains = not all(values.get("redraw") for values in runs.values())
    others = set(psutil.Process().children())  # the caller's processes, which are no kernels
    with own_kernel(), ThreadPoolExecutor(_chapters_at_once() if trains else cpu_count()) as pool:
        futures = [pool.submit(attempt, name) for name in order]
        try:
            for name, future in zip(order, futures, strict=True):
                doing = "redrawing" if runs[name].get("redraw") else "training"
                print(f"── {name}: {doing}", file=sys.stderr)
                done[name] = future.result()
                if isinstance(done[name], Exception):
                    print(done[name], file=sys.stderr)
        finally:
            _stop(futures, others)
    return done


def _chapters_at_once() -> int:
    """A second chapter uses the cores that the first leaves idle as it starts and draws.

    Each needs memory for its kernel and its data, and for a worker on every core.
    """
    needs = 3e9 + 0.5e9 * cpu_count()
    return 2 if cpu_count() > 1 and psutil.virtual_memory().available > 2 * needs else 1


def _stop(chapters: list[Future], others: set[psutil.Process]) -> None:
    """Ctrl-C reaches only the main thread, so that must end the chapters' kernels."""
    running = [chapter for chapter in chapters if not chapter.cancel()]
    while wait(running, timeout=0.1).not_done:
        for kernel in set(psutil.Process().children()) - others:
            with suppress(psutil.NoSuchProcess):
                kernel.kill()


@contextmanager
def own_kernel() -> Iterator[None]:
    """A kernel with this Python, because the reader's `python3` may be of another environment."""
    # The notebooks' own networks are small, and run faster on one thread.
    environment = {"OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}
    if IN_CHECKOUT:  # so that the kernel imports this checkout, even if another is installed
        paths = [*(str(HOME / wing) for wing in ("", "paper", "course")), os.getenv("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    argv = [sys.executable, "-P", "-m", "ipykernel", "-f", "{connection_file}"]
    # Imports make many objects that never die, so look for garbage less often.
    argv += ["--IPKernelApp.exec_lines=import gc; gc.set_threshold(50_000)"]
    # papermill would warn of `out` and the like, and repeat what we say of a dead kernel.
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with TemporaryDirectory() as scratch, patch.dict(os.environ, environment, JUPYTER_PATH=scratch):
        write(Path(scratch, "kernels/recontl/kernel.json"), json.dumps(KERNELSPEC | {"argv": argv}))
        yield


def _execute(
    name: str, parameters: Mapping[str, Any], out: Path, tolerant: bool, progress: StringIO
) -> Any:
    chapter = nbformat.reads(notebook_path(name).read_text("utf-8"), 4)
    if tolerant:  # once the parameters and the set-up cell have passed
        for cell in [cell for cell in chapter.cells if cell.cell_type == "code"][2:]:
            cell.metadata.tags = [*cell.metadata.get("tags", []), "raises-exception"]
    with TemporaryDirectory() as scratch:
        executed = Path(scratch, "executed.ipynb") if tolerant else None
        try:
            notebook = _papermill(chapter, executed, {**parameters, "out": str(out)}, progress)
        except papermill.PapermillExecutionError as error:
            if not executed or "Study(" in error.source:
                raise
            # papermill complains even of tolerated errors.
            notebook = nbformat.read(executed, 4)
            notebook.cells = [cell for cell in notebook.cells if "papermill" in cell.metadata]
    statuses = {cell.metadata.papermill.status for cell in notebook.cells}
    if statuses - {"completed", "failed"}:
        # papermill reports no error if a cell exits and the rest never run.
        raise KeyboardInterrupt

    if tolerant:
        _report_missing(name, notebook)
    notebook.metadata = {"kernelspec": KERNELSPEC, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if cell.cell_type == "code":  # without warnings and progress bars
            shown = (each for each in cell.outputs if each.get("name") != "stderr")
            cell.outputs = [each for each in shown if not _is_progress(each.get("text", "text"))]
    path = notebook_path(name, out).relative_to(out).as_posix()
    folder.save(out, {path: (nbformat.writes(notebook) + "\n").encode()})
    return notebook


def _papermill(chapter: Any, output: Path | None, parameters: dict, progress: StringIO) -> Any:
    return papermill.execute_notebook(
        chapter,
        output,
        parameters,
        kernel_name="recontl",
        progress_bar=False,
        request_save_on_cell_execute=False,
        stdout_file=progress,
        stderr_file=sys.stderr,
        extra_arguments=["--log-level=CRITICAL", "--HistoryManager.enabled=False"],
        # A kernel that has started workers waits for their helpers, until it is told to stop.
        config=Config({"KernelManager": {"shutdown_wait_time": 1.0}}),
    )


def _report_missing(name: str, notebook: Any) -> None:
    """Name each figure and table whose cell failed, and what the run lacks for it."""
    shown = json.dumps([cell.get("outputs") for cell in notebook.cells])
    reason = ""
    for cell in notebook.cells:
        for error in (each for each in cell.get("outputs", []) if each.output_type == "error"):
            # A NameError only follows from the error before it.
            if error.ename != "NameError" or not reason:
                reason = " ".join(error.evalue.split())
                if " no " not in reason:
                    reason = f"the run's tables are of another form ({reason})"
            for kind, stem in re.findall(r'study\.(figure|table)\(\s*"([\w-]+)"', cell.source):
                if stem != "variant" and f"{name}-{stem}\\" not in shown:
                    print(f"{name}: the {kind} {stem} is left out: {reason}", file=sys.stderr)


class _ProgressOnly(StringIO):
    """Passes a notebook's progress bars on to the terminal, and nothing else that it prints."""

    def __init__(self, is_shown: Callable[[], bool]) -> None:
        super().__init__()
        self.is_shown = is_shown

    def write(self, text: str) -> int:
        if self.is_shown() and _is_progress(text):
            sys.stderr.write(text)
        return len(text)


def _is_progress(text: str) -> bool:
    return "\r" in text or not text.strip()
