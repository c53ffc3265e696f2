"""papermill trains every notebook, and nbval holds the committed ones to the published runs."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from chapters import definitions
from pypdf import PdfReader

from recontl import d2d, miso, mnist
from recontl.files import HOME, PACKAGE
from recontl.fingerprints import Fingerprint
from recontl.summary import select
from recontl_paper.cli import main
from recontl_paper.parameters import NOTEBOOKS, chapter_number, notebook_path
from recontl_paper.records import METRIC_COLUMNS, all_metrics

pytestmark = pytest.mark.usefixtures("one_worker")


def nbval(name, folder, edit=lambda text: text):
    """Checks a copy of the notebook, which then writes to `runs/interactive` beside itself."""
    (copy := folder / notebook_path(name).name).write_bytes(edit(notebook_path(name).read_bytes()))
    command = [sys.executable, "-m", "pytest", "-q", "--nbval", "--nbval-current-env", copy]
    options = {
        "RECONTL_REDRAW": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.run(command, cwd=folder, env=os.environ | options, capture_output=True)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_committed_outputs_and_tables_are_the_published_runs(name, tmp_path):
    cells = json.loads(notebook_path(name).read_bytes())["cells"]
    # Without counts nbval would compare nothing.
    assert all(cell["execution_count"] for cell in cells if cell["cell_type"] == "code")
    done, out = nbval(name, tmp_path), tmp_path / "runs/interactive"
    assert done.returncode == 0, done.stdout.decode(errors="replace")
    redrawn, committed = (
        {path.name for path in (root / "figures").rglob(f"{name}-*")} for root in (out, HOME)
    )
    assert redrawn == committed
    for path in (out / "figures" / "tables").iterdir():
        assert path.read_bytes() == (HOME / path.relative_to(out)).read_bytes()


def test_nbval_fails_when_a_number_changes(tmp_path):
    shutil.copytree(HOME / "results/fast/method", tmp_path / "other/fast/method")
    trials = pd.read_csv(path := tmp_path / "other/fast/method/trials.csv")
    trials.loc[0, "value"] += 0.01
    trials.to_csv(path, index=False)
    done = nbval("method", tmp_path, lambda b: b.replace(b"seeds = None", b"published = 'other'"))
    assert b"1 failed" in done.stdout
    assert b"Cell outputs differ" in done.stdout


def smoke(out, *arguments):
    main(["run", *arguments, "--profile", "smoke", "--seeds", "1", "--out", str(out)])
    return (out / "notebooks" / notebook_path(arguments[0]).name).read_text("utf-8")


def answers(name):
    """Each worked answer of a chapter: its number, its edits, and its new cells."""
    page = (HOME / "docs/answers.md").read_text("utf-8")
    for number, text in re.findall(r"### Exercise (\S+)\n(.*?)(?=\n#+ |\Z)", page, re.DOTALL):
        if number.startswith(f"{chapter_number(name)}."):
            edits = [
                ["\n".join(re.findall(rf"(?m)^{sign}(.*)", block)) for sign in ("-", r"\+")]
                for block in re.findall(r"```diff\n(.*?)```", text, re.DOTALL)
            ]
            yield number, edits, re.findall(r"```python\n(.*?)```", text, re.DOTALL)


#: What must hold after each answer that is a new cell.
EXPECTED = {
    "3.4": "0 < difference < 1",
    "5.1": "set(moved) == {0.5, 2} and MARGINS == usual",
    "6.3": "errors['conventional'] != errors['reconstruction']",
    "7.3": "walks[200].std(0).mean() < walks[5].std(0).mean() < walks[0].std(0).mean()",
    "8.3": "mean_errors['random'] < mean_errors['westernmost']",
}
#: In the long chapters, the recorded table that an edit must change. The run stops there.
REACHES = {"5.2": "probes", "5.3": "predicted", "6.1": "metrics", "7.1": "metrics"}
REACHES |= {"7.2": "metrics", "7.4": "ablation", "8.1": "maps", "8.2": "maps"}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_smoke_makes_every_figure_and_runs_every_worked_answer(name, open_chapter, tmp_path):
    out = tmp_path / "runs/interactive"

    def recorded():
        return {path.stem: path.read_bytes() for path in out.glob(f"results/*/{name}/*.csv")}

    reader = open_chapter(name)
    text = reader.run_all()
    assert "these are not results" in text
    assert "the code of" not in text, "publish the chapter, or see --same-results"
    made, committed = (
        {p.name for p in (root / "figures").rglob(f"{name}-*")} for root in (out, HOME)
    )
    assert made == committed
    metrics = pd.read_csv(out / "figures/tables/metrics.csv")
    assert list(metrics)[:7] == METRIC_COLUMNS
    assert not metrics.duplicated(METRIC_COLUMNS[:-1]).any()
    assert metrics["value"].notna().all()

    before = recorded()

    def first_edited(answer):
        return min((reader.place(old) for old, _ in answer[1]), default=len(reader.rest))

    # From the last cell back, since an edit makes the chapter forget all that follows it.
    for number, edits, cells in sorted(answers(name), key=first_edited, reverse=True):
        if not edits:
            reader.run(*cells, f"assert {EXPECTED[number]}")
            continue
        reader.restore()
        first = min(reader.edit(*edit) for edit in edits)
        if table := REACHES.get(number):
            last = reader.place(f'study.record("{table}"')
            reader.run(*reader.rest[first : last + 1])
            assert recorded()[table] != before[table], number
            assert "Changed scenario" in reader.run("print(study.note)"), number
            reader.restore()
            reader.run(reader.rest[first])
        else:
            assert "Changed scenario" in reader.run_all(), number
            assert any(recorded()[each] != before[each] for each in before), number


@pytest.mark.parametrize("name", ["mnist", "d2d", "miso"])
def test_a_chapters_cells_are_the_packages_own_code(name):
    """The library and the later chapters use the package's copy, which must not drift."""
    cells = definitions(name)
    app = {"mnist": mnist.Digits, "d2d": d2d.PowerControl, "miso": miso.Localisation}[name]()
    functions = [value for value in app.settings().values() if callable(value)]
    assert len(functions) >= 6
    for function in functions:
        own = getattr(cells, function.__name__)
        assert own is not function
        assert Fingerprint(own).digest == Fingerprint(function).digest, function.__name__


def test_the_application_on_the_architecture_page_runs():
    page = (HOME / "docs/architecture.md").read_text("utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code, found := {"__name__": "__main__"})
    errors = select(found["table"], task="target", metric="loss").groupby("method")["value"].mean()
    assert errors["reconstruction"] < 0.8 * errors["conventional"]


SCENARIOS = {
    "d2d": "layout = 'B'; swap = fading = True; target_size = 7; feature_layer = 5",
    "miso": "swap = True; common = 'input'; pilots = 2",
    "mnist": f"""dataset = 'fashion'; data_folder = {str(PACKAGE / "data/mnist")!r}
budgets = 'B'; feature_layer = 3""",
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_changed_scenario_is_labelled_and_drops_the_authors(name, open_chapter, tmp_path):
    text = " ".join(open_chapter(name).run_all(SCENARIOS[name]).split())
    assert "Changed scenario: " in text
    assert "one seed, and so no interval" in text
    tables = tmp_path / "runs/interactive/figures/tables"
    assert "; changed " in (tables / "headline.md").read_text("utf-8")
    table = pd.read_csv(tables / f"{name}-results.csv")
    assert list(table) == ["Result", "Method", "This run (1 seed)", "Note"]


def test_d2d_runs_on_a_users_channels(tmp_path):
    gains = d2d.simulate(2000, d2d.Scenario(links=4)).gains
    np.save(path := tmp_path / "my {gains} é.npy", 10 * np.log10(gains))
    radio = "-p power_dbm 20 -p noise_dbm_per_hz -160 -p bandwidth_hz 1e6 -p gains_unit db"
    text = smoke(tmp_path / "out", "d2d", "-p", "gains_file", str(path), *radio.split())
    assert "Layouts of 4 links: source 1,200" in text
    snr_db = float(text.split("The median SNR is ")[1].split()[0])
    assert snr_db == pytest.approx(10 * np.log10(np.median(gains.diagonal(0, 1, 2))) + 120, abs=1)


def widths_in_inches(path):
    return round(float(PdfReader(path).pages[0].mediabox.width) / 72, 2)


def test_a_run_of_32cccc1_is_redrawn_for_an_ieee_paper(tmp_path):
    """That release wrote the folder: `mnist --profile smoke --seeds 2` at α = 30, in budget A."""
    old = HOME / "tests/released/run-32cccc1"
    main(
        ["run", "mnist", "--redraw", "--from", str(old), "--style", "ieee", "--out", str(tmp_path)]
    )
    made, committed = (
        {p.name for p in (root / "figures").rglob("mnist-*")} for root in (tmp_path, HOME)
    )
    assert made == committed
    figures = tmp_path / "figures"
    assert [widths_in_inches(figures / f"mnist-{x}.pdf") for x in ("curves", "accuracy")] == [
        7.16,
        3.5,
    ]
    assert "alpha = 30.0" in PdfReader(figures / "mnist-curves.pdf").metadata.subject
    rows = select(all_metrics(old / "results"), method="reconstruction", task="target")
    mean = select(rows, metric="accuracy_pct")["value"].mean()
    table = (figures / "tables/mnist-results.csv").read_text("utf-8")
    assert f"reconstruction,{mean:.2f} ±" in table


def test_a_run_of_b06eef7_is_drawn_as_far_as_it_goes(tmp_path, capsys):
    """That release recorded no `dead_pct`. Of its files, we keep those of budget A."""
    shutil.copytree(HOME / "tests/released/results", old := tmp_path / "old/results")
    record = json.loads((path := old / "fast/mnist/run.json").read_bytes())
    record["parameters"]["budgets"], record["changed"] = "A", ["budgets"]
    path.write_text(json.dumps(record))
    main(["run", "--redraw", "--from", str(old.parent), "--out", str(tmp_path / "out")])
    said = capsys.readouterr().err
    assert "the table heads is left out" in said and "dead_pct" in said
    for name in ("curves", "features", "reconstructions", "accuracy"):
        assert (tmp_path / f"out/figures/mnist-{name}.png").exists()
