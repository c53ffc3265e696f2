"""Recorded runs: `results/PROFILE/NOTEBOOK/` holds CSV tables, weights and `run.json`."""

import json
import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from recontl.edition.parameters import NOTEBOOKS
from recontl.files import HOME, IN_CHECKOUT

FORMAT = 1
METRIC_COLUMNS = ["profile", "experiment", "method", "task", "metric", "seed", "value"]


def published() -> Path:
    """The published results or, while publishing, their next version."""
    return Path(os.environ.get("RECONTL_RESULTS") or HOME / "results")


def all_metrics(results: Path) -> pd.DataFrame:
    """Every recorded table whose name starts with `metrics`, as one."""
    paths = [path for name in NOTEBOOKS for path in sorted(results.glob(f"*/{name}/metrics*.csv"))]
    tables = [pd.read_csv(path).assign(profile=path.parts[-3])[METRIC_COLUMNS] for path in paths]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=METRIC_COLUMNS)


def changes(profile_folder: Path) -> dict[str, list[str]]:
    """The parameters that each recorded notebook ran with other values of."""
    runs = (json.loads(path.read_bytes()) for path in sorted(profile_folder.glob("*/run.json")))
    return {run["notebook"]: run["changed"] for run in runs if run["changed"]}


def provenance() -> dict[str, object]:
    """The code and libraries behind a run."""
    commit = None
    if IN_CHECKOUT and (HOME / ".git").exists():
        commit = _git("rev-parse", "HEAD")
        commit += "-modified" * bool(_git("status", "--porcelain", "--", "recontl", "notebooks"))
    libraries = ("recontl", "torch", "torchvision", "numpy", "scipy", "pandas")
    versions = {"python": platform.python_version()} | {name: version(name) for name in libraries}
    return {"format": FORMAT, "commit": commit, "versions": versions, "machine": platform.machine()}


def _git(*arguments: str) -> str:
    return subprocess.run(
        ["git", *arguments], cwd=HOME, capture_output=True, text=True
    ).stdout.strip()
