import os

import pytest
import torch

torch.set_num_threads(1)
os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Tests reuse nothing from the reader's runs, and take no options from the reader's shell."""
    os.environ.pop("RECONTL_REDRAW", None)
    os.environ["RECONTL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def one_worker(monkeypatch):
    """For a chapter's smoke run, in which starting a second worker takes longer than its jobs."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECONTL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
