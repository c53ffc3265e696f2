"""The process that runs one submission. It announces each step, so that it can be stopped."""

import os

# Before the libraries load: one thread each, so that no submission slows another, and no windows.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.update(MPLBACKEND="agg")

import json
import multiprocessing
import signal
import threading
from multiprocessing.connection import Connection
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import torch

# Loaded once here for all submissions, and not on the clock of each one's first cell.
import recontl.plots  # noqa: F401
from recontl.classroom.checks import close, describe, failure
from recontl.classroom.variants import Variant

#: What a test may use without importing it.
_TOOLS: dict[str, Any] = {"np": np, "pd": pd, "torch": torch, "nn": torch.nn, "close": close}


def work(
    pipe: Connection,
    scratch: str,
    handout: tuple[str, int],
    cells: dict[str, list[str]],
    tests: dict[str, str],
) -> None:
    os.setsid()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.chdir(scratch)
    os.environ.update(TMPDIR=scratch, RECONTL_CACHE=scratch)
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)

    def tell(*message: Any) -> None:
        pipe.send_bytes(json.dumps(message).encode())
        pipe.recv_bytes()  # wait, so that a limit is always charged to the step that broke it

    # Magics and shell lines, such as `!pip install`, become calls to a mock that does nothing.
    answers: dict[str, Any] = {"__name__": "__main__", "get_ipython": MagicMock()}
    answers["display"] = print
    todo = [(label, *each) for label, cell in cells.items() for each in enumerate(cell)]
    last_try = False
    while todo:  # a cell may have been moved above one that it needs, so those are tried again
        statements, todo = todo, []
        for label, index, statement in statements:
            tell("start", label, index)
            try:
                exec(statement, answers)
            except (Exception, SystemExit) as error:
                if isinstance(error, NameError) and not last_try:
                    todo.append((label, index, statement))
                else:
                    tell("error", label, describe(error))
        last_try = todo == statements

    for name, source in tests.items():
        tell("start", name, 0)
        exec(source, scope := dict(_TOOLS))
        tell("result", name, failure(scope[name], answers | {"variant": Variant(*handout)}))
    tell("end", "", 0)


def _end_with_parent() -> None:
    """An endless loop must not outlive a marking run that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)
