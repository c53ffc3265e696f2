"""The published results are whole, agree with the docs, and are what today's code computes."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy import stats

from recontl import compare, d2d, miso, mnist
from recontl.edition.publish import with_tables
from recontl.edition.records import METRIC_COLUMNS, all_metrics
from recontl.experiment import Comparison
from recontl.files import HOME
from recontl.methods import PAPER_METHODS
from recontl.stages import measure
from recontl.summary import by_seed, estimate, select, with_ratio

RESULTS = HOME / "results"
APPS = {"mnist": mnist.Digits(), "d2d": d2d.PowerControl(), "miso": miso.Localisation()}
# On one machine the numbers are equal. On another, rounding sends training along another path,
# which moves a result by less than the seeds do.
TOLERANCE = {
    "accuracy_pct": {"abs": 2.0},
    "rate_mbps": {"rel": 0.03},
    "error_m": {"rel": 0.03},
    "snr_db": {"abs": 0.05},
}


@pytest.fixture(scope="module")
def published():
    return all_metrics(RESULTS)


@pytest.mark.parametrize("name", APPS)
def test_retraining_one_seed_gives_the_published_numbers(name, published):
    table = select(compare(APPS[name], seeds=1), metric=list(TOLERANCE))
    assert len(table) >= 6
    for row in table.to_dict("records"):
        value = row.pop("value")
        wanted = by_seed(published, profile="fast", **row).item()
        learned = row["method"] in PAPER_METHODS
        assert value == pytest.approx(
            wanted, **TOLERANCE[row["metric"]] if learned else {"rel": 1e-4}
        ), row


@pytest.mark.parametrize("profile", ["fast", "paper"])
@pytest.mark.parametrize("name", APPS)
def test_published_weights_score_what_was_published(name, profile, published):
    app = APPS[name].replace(profile=profile)
    path = RESULTS / profile / name / f"weights-{app.experiment}.safetensors"
    result, task = (
        Comparison(app, None, None, safetensors.numpy.load_file(path)),
        app.task("target", 0),
    )
    for method in PAPER_METHODS:
        scores = measure(task, result.network(method, "target")(task.test[0]), task.test[1])
        where = {
            "profile": profile,
            "experiment": app.experiment,
            "task": "target",
            "method": method,
        }
        assert scores == pytest.approx(
            {k: by_seed(published, metric=k, **where)[0] for k in scores}, rel=1e-3
        )


def test_d2d_powers_depend_on_the_layout():
    app = APPS["d2d"]
    weights = safetensors.numpy.load_file(RESULTS / "fast/d2d/weights-d2d.safetensors")
    inputs, coupled = (task := app.task("target", 0)).test
    powers = Comparison(app, None, None, weights).network("reconstruction", "target")(inputs)
    assert task.loss(powers, coupled) < 1.2 * task.loss(powers.roll(1, 0), coupled)  # both negative


def test_records_are_whole_small_and_free_of_pickles(published):
    files = [path for path in RESULTS.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".csv", ".json", ".safetensors"}
    assert sum(path.stat().st_size for path in files) < 20e6
    assert not published.duplicated(METRIC_COLUMNS[:-1]).any()
    for folder in RESULTS.glob("*/*"):
        run = json.loads((folder / "run.json").read_text())
        assert re.fullmatch("[0-9a-f]{40}(-modified)?", run["commit"])
        assert (run["format"], run["changed"]) == (1, [])


def test_the_readme_and_docs_quote_the_published_tables():
    for path in [HOME / "README.md", *HOME.glob("docs/*.md")]:
        text = path.read_text()
        for name in re.findall(r"<!-- table (\S+) -->", text):
            assert (HOME / f"figures/tables/{name}.md").is_file()
        assert with_tables(text, HOME / "figures/tables") == text, path


def test_the_site_builds_and_loads_nothing_from_a_network(tmp_path):
    subprocess.run([sys.executable, HOME / "docs/site/build.py", tmp_path], check=True)
    for page in tmp_path.rglob("*.html"):
        assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', page.read_text())
    listed = (tmp_path / "catalogue.html").read_text()
    for path in HOME.glob("figures/**/*.*"):
        assert path.name in listed


def test_intervals_are_students_and_refuse_nan():
    values = [1.0, 2.0, 4.0]
    mean, margin = estimate(values)
    assert (mean - margin, mean + margin) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert (f"{estimate(values):+.1f}", str(estimate([-1]))) == ("+2.3 ± 3.8", "−1.00")
    with pytest.raises(ValueError, match="NaN"):
        estimate([1, np.nan])


def test_ratios_use_each_seeds_own_reference():
    rows = [("a", 0, 1.0), ("a", 1, 3.0), ("best", 1, 4.0), ("best", 0, 2.0)]
    table = pd.DataFrame(rows, columns=["method", "seed", "value"]).assign(
        task="target", metric="m"
    )
    shares = with_ratio(table, "target", "m", to="best", name="pct")
    assert by_seed(shares, method="a", metric="pct").tolist() == [50, 75]
