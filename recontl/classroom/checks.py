"""Runs one test on a student's answers, in the same way for a self-check and for marking."""

import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

from recontl.application import seeded
from recontl.files import PACKAGE

#: The parts of the package that hold no answers, so that a student's function may use them.
_ALLOWED = ("__init__.py", "classroom", "networks.py", "settings.py")


def close(got: Any, wanted: Any, hint: str, rtol: float = 1e-4, atol: float = 1e-8) -> None:
    """Assert that two numbers or arrays agree. The message never shows the wanted values."""
    assert got is not None, "The function returns nothing yet."
    got, wanted = (np.asarray(x.tolist() if torch.is_tensor(x) else x) for x in (got, wanted))
    assert got.shape == wanted.shape, f"The result has the shape {got.shape}, not {wanted.shape}."
    assert np.allclose(got, wanted, rtol, atol), hint


def failure(test: Callable[..., None], answers: Mapping[str, Any]) -> str:
    """What is wrong, or "" if nothing is. The test's parameters name the answers that it needs."""
    borrowed: list[str] = []
    arguments, message = {}, ""
    for name in inspect.signature(test).parameters:
        answer = answers.get(name, ...)
        if answer is ...:
            return f"`{name}` is not defined yet."
        arguments[name] = _watched(answer, borrowed) if callable(answer) else answer
    try:
        with seeded(0):
            test(**arguments)
    except (Exception, SystemExit) as error:
        message = describe(error)
    return f"This calls recontl's own `{borrowed[0]}`. Write it yourself." if borrowed else message


def describe(error: BaseException) -> str:
    """An error in one short line."""
    text = " ".join(str(error).split())[:300]
    return text if text and type(error) is AssertionError else f"{type(error).__name__}: {text}"


def _watched(function: Callable[..., Any], borrowed: list[str]) -> Callable[..., Any]:
    """The function, noting each call that it makes into recontl, under whatever name."""
    package, allowed = str(PACKAGE / "_")[:-1], tuple(str(Path(PACKAGE, p)) for p in _ALLOWED)

    def notice(frame: FrameType, event: str, _: Any) -> None:
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if event == "call" and file.startswith(package) and not file.startswith(allowed):
            borrowed.append(name)

    def call(*arguments: Any) -> Any:
        earlier = sys.getprofile()
        sys.setprofile(notice)
        try:
            return function(*arguments)
        finally:
            sys.setprofile(earlier)

    return call


def self_check(answers: Mapping[str, Any], *tests: Callable[..., None]) -> None:
    """Print what the tests find. It raises nothing, so that Run All goes on."""
    problems = dict.fromkeys(filter(None, (failure(test, answers) for test in tests)))
    print("\n".join(f"✗ {problem}" for problem in problems) or "✓ The self-check passes.")
