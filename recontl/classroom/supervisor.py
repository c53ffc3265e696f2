"""Runs a submission within limits. After a stop, it starts afresh without the step at fault."""

import json
import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil

_STARTING = threading.Lock()  # multiprocessing's list of children is not safe across threads
_START_SECONDS = 300


class Limits(NamedTuple):
    seconds: float  #: For each cell and each test.
    memory_mb: int


class Run:
    """One submission's cells, and then the tests."""

    def __init__(self, cells: dict[str, list[str]], tests: dict[str, str], limits: Limits) -> None:
        self.cells, self.tests, self.limits = dict(cells), tests, limits
        self.failures: dict[str, str] = {}  #: By test: what is wrong, or "" for a pass.
        self.notes: dict[str, str] = {}  #: By cell or test: errors in cells, and every stop.
        self.step = ("", 0)  #: The cell or test that is running, and the statement within it.

    def finish(self, handout: tuple[str, int], cancelled: threading.Event) -> None:
        while len(self.failures) < len(self.tests) and not cancelled.is_set():
            if not (stop := self._attempt(handout, cancelled)):
                continue
            label, index = self.step
            if not label:
                raise RuntimeError(f"the marking process could not start: {stop}")
            self.notes[label] = stop
            if label in self.tests:
                self.failures[label] = stop
            else:
                self.cells[label] = self.cells[label][:index]

    def _attempt(self, handout: tuple[str, int], cancelled: threading.Event) -> str:
        # Forking from a server that has loaded the libraries makes a new process almost free.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["recontl.classroom.worker"])
        ours, theirs = context.Pipe()
        tests = {name: test for name, test in self.tests.items() if name not in self.failures}
        with ours, TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            job = (theirs, scratch, handout, self.cells, tests)
            process: Any = context.Process(target=_work, args=job)
            with _STARTING, theirs:
                process.start()
            try:
                return self._watch(process.pid, ours, cancelled)
            finally:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)  # with anything that it started
                with _STARTING:
                    process.kill()
                    process.join()

    def _watch(self, pid: int, pipe: Connection, cancelled: threading.Event) -> str:
        """Follow the process until it ends. Returns why it was stopped, if it was."""
        self.step, deadline = ("", 0), time.monotonic() + _START_SECONDS
        while not cancelled.is_set():
            try:
                waiting = pipe.poll(0.05)
                if _memory_mb(pid) > self.limits.memory_mb:
                    return f"it went over the memory limit of {self.limits.memory_mb} MB"
                if not waiting:
                    if time.monotonic() > deadline:
                        return f"it ran past the time limit of {self.limits.seconds:g} s"
                    continue
                kind, label, value = json.loads(pipe.recv_bytes())
                if kind == "end":
                    break
                pipe.send_bytes(b"go on")
            except (EOFError, OSError, ValueError):
                return "it crashed Python"
            if kind == "start":
                if label != self.step[0]:
                    deadline = time.monotonic() + self.limits.seconds
                self.step = (label, value)
            else:
                (self.failures if kind == "result" else self.notes)[label] = value
        return ""


def _memory_mb(pid: int) -> float:
    total = 0
    with suppress(psutil.Error):  # a process may end while it is being measured
        for process in [main := psutil.Process(pid), *main.children(recursive=True)]:
            total += process.memory_info().rss
    return total / 1e6


def _work(*job: Any) -> None:
    from recontl.classroom.worker import work  # loads torch, which this process does without

    work(*job)
