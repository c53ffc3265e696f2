"""papermill trains every notebook, and nbval holds the committed ones to the published runs."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from recontl import d2d
from recontl.cli import main
from recontl.edition.parameters import NOTEBOOKS, notebook_path
from recontl.edition.records import METRIC_COLUMNS
from recontl.files import HOME, PACKAGE


def nbval(name, out, results=HOME / "results"):
    options = {"RECONTL_REDRAW": "1", "RECONTL_OUT": str(out), "RECONTL_RESULTS": str(results)}
    command = [sys.executable, "-m", "pytest", "-n0", "-q", "--nbval", "--nbval-current-env"]
    return subprocess.run(
        [*command, notebook_path(name)], env=os.environ | options, capture_output=True, text=True
    )


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_committed_outputs_and_tables_are_the_published_runs(name, tmp_path):
    text = notebook_path(name).read_text()
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in cells)  # or nbval would compare nothing
    done = nbval(name, tmp_path)
    assert done.returncode == 0, done.stdout
    redrawn, committed = (
        {path.name for path in (root / "figures").rglob(f"{name}-*")} for root in (tmp_path, HOME)
    )
    assert redrawn == committed
    for path in (tmp_path / "figures" / "tables").iterdir():
        assert path.read_text() == (HOME / path.relative_to(tmp_path)).read_text()


def test_nbval_fails_when_a_number_changes(tmp_path):
    shutil.copytree(HOME / "results", tmp_path / "results")
    trials = pd.read_csv(path := tmp_path / "results/fast/method/trials.csv")
    trials.loc[0, "value"] += 0.01
    trials.to_csv(path, index=False)
    done = nbval("method", tmp_path, tmp_path / "results")
    assert "1 failed" in done.stdout
    assert "Cell outputs differ" in done.stdout


def smoke(out, *arguments):
    main(["run", *arguments, "--profile", "smoke", "--out", str(out)])
    return (out / "notebooks" / notebook_path(arguments[0]).name).read_text()


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_smoke_trains_and_makes_every_figure(name, tmp_path):
    assert "these are not results" in smoke(tmp_path, name)
    made, committed = (
        {p.name for p in (root / "figures").rglob(f"{name}-*")} for root in (tmp_path, HOME)
    )
    assert made == committed
    metrics = pd.read_csv(tmp_path / "figures/tables/metrics.csv")
    assert list(metrics) == METRIC_COLUMNS
    assert not metrics.duplicated(METRIC_COLUMNS[:-1]).any()
    assert metrics["value"].notna().all()


@pytest.mark.parametrize(
    "arguments",
    [
        "d2d -p layout B -p swap true -p fading true -p target_size 7 -p feature_layer 5",
        "miso -p swap true -p common input -p pilots 2",
        "mnist -p dataset fashion -p data_folder FOLDER -p budgets B -p feature_layer 3",
    ],
)
def test_a_changed_scenario_is_labelled_and_drops_the_authors(arguments, tmp_path):
    words = [str(PACKAGE / "data/mnist") if w == "FOLDER" else w for w in arguments.split()]
    assert "Changed scenario: " in smoke(tmp_path, *words, "--seeds", "1")
    table = pd.read_csv(tmp_path / f"figures/tables/{words[0]}-results.csv")
    assert list(table) == ["result", "method", "this run (smoke)"]


def test_d2d_runs_on_a_users_channels(tmp_path):
    gains = d2d.simulate(2000, d2d.Scenario(links=4)).gains
    np.save(path := tmp_path / "my {gains} é.npy", 10 * np.log10(gains))
    radio = "-p power_dbm 20 -p noise_dbm_per_hz -160 -p bandwidth_hz 1e6 -p gains_unit db"
    text = smoke(
        tmp_path / "out", "d2d", "--seeds", "1", "-p", "gains_file", str(path), *radio.split()
    )
    assert "Layouts of 4 links: source 1,200" in text
    snr_db = float(text.split("The median SNR is ")[1].split()[0])
    assert snr_db == pytest.approx(10 * np.log10(np.median(gains.diagonal(0, 1, 2))) + 120, abs=1)
