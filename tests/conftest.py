import os

import pytest
import torch

torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Tests reuse nothing from the reader's runs, and take no options from the reader's shell."""
    for name in [name for name in os.environ if name.startswith("RECONTL_")]:
        del os.environ[name]
    os.environ["RECONTL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECONTL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
