"""However a reader edits and runs the cells, the edit trains, and no number is mislabelled."""

import json

import nbformat
import pandas as pd
import pytest
from chapters import reading
from nbclient.exceptions import CellExecutionError
from PIL import Image
from torch.nn.functional import l1_loss

from recontl import compare, d2d
from recontl.summary import by_seed
from recontl_paper.parameters import notebook_path
from recontl_paper.provenance import Description

pytestmark = pytest.mark.usefixtures("one_worker")
OTHER = "digits = [4, 7, 9]; source_digit = 7; target_digit = 9"
L1 = "return mse_loss(estimate, common)", "return nn.functional.l1_loss(estimate, common)"


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def rates(table, method="reconstruction"):
    return by_seed(table, method=method, task="source", metric="rate_mbps").tolist()


def test_an_edited_loss_reaches_every_result_and_resumes_in_a_new_kernel(tmp_path, empty_cache):
    out, small = tmp_path / "runs/interactive", "seeds = 2; links = 3"
    results = out / "results/smoke/d2d"
    with reading("d2d", tmp_path) as reader:
        assert "the code of" not in reader.run_all(small)
        papers = pd.read_csv(results / "metrics-d2d.csv")
        assert not (out / "figures/d2d-variant.png").exists()

        # The edit must be handed over, and the old results go, before anything is shown again.
        edited = reader.edit(*L1)
        training = reader.place("study.compare")
        reader.run(reader.rest[edited])
        with pytest.raises(CellExecutionError, match="'result' is not defined"):
            reader.run(reader.rest[training + 1])
        with pytest.raises(CellExecutionError, match="an earlier `reconstruction_loss`"):
            reader.run(reader.rest[training])
        # No job may fall back to the kernel.
        reader.run("import recontl.engine.parcels as parcels; parcels.run_here = None")
        text = reader.run(*reader.rest[edited:])

    note = "links = 3, the code of reconstruction_loss"
    app = d2d.PowerControl(profile="smoke", scenario=d2d.Scenario(links=3))
    wanted = compare(app.replace(reconstruction_loss=l1_loss), "reconstruction", seeds=2)
    ours, variant = (pd.read_csv(results / f"{each}-d2d.csv") for each in ("metrics", "variant"))
    assert rates(ours) == pytest.approx(rates(wanted), rel=1e-6)
    assert rates(ours) == rates(variant, "your variant") != rates(papers)
    assert rates(variant, "the paper's method") == rates(papers)

    assert note in text and "**Figure 3.5.**" in text
    record = json.loads((results / "run.json").read_bytes())
    assert record["changed"] == ["links", "reconstruction_loss"]
    assert "l1_loss" in record["code"]["reconstruction_loss"][0]
    for name in ("curves", "cdfs", "powers", "variant"):
        assert note in Image.open(out / f"figures/d2d-{name}.png").info["Description"]
    for path in out.glob("figures/tables/d2d-*"):
        assert note in path.read_text("utf-8")
    changed = pd.read_csv(out / "figures/tables/metrics.csv")["changed"]
    assert set(changed) == {"links, reconstruction_loss"}
    (earlier,) = out.glob("earlier/*/results/smoke/d2d/metrics-d2d.csv")
    assert pd.read_csv(earlier).equals(papers)

    with reading("d2d", tmp_path) as reader:
        reader.edit(*L1)
        reader.set(small)
        assert "reused, 0 to run" in reader.run(reader.set_up, *reader.rest[: training + 1])

        # Any objective names its own axes, and a patch of the package is a change too.
        reader.restore()
        reader.edit("target_objective=min_rate", "target_objective='fairness'")
        text = reader.run_all("links = 3")
        assert "Geometric mean rate (Mbit/s)" in text and "Min rate" not in text
        reader.restore()
        reader.edit(".min(-1).values.log1p()", ".log1p().sqrt().sum(-1)")
        reader.run("from recontl import stages; stages.derive = lambda *purpose: 7")
        text = reader.run_all("links = 3")
        assert "Your objective, min_rate" in text and "Min rate" not in text
        assert "the code of recontl.stages" in text


@pytest.mark.parametrize(
    "source",
    [
        "class Law:\n    slope = VALUE\ndef table():\n    return Law().slope",
        "class Law:\n    slope = VALUE\nclass Own(Law): ...\ndef table():\n    return Own",
        "class Law:\n    def f(self):\n        return Law, VALUE\ndef table():\n    return Law",
        "SLOPE = VALUE\nclass Law:\n    f = lambda self: SLOPE\ndef table():\n    return Law",
        "def law():\n    return law, VALUE\nLAWS = [law]\ndef table():\n    return LAWS",
    ],
)
def test_whatever_a_recorded_function_names_is_part_of_its_description(source):
    def described(value):
        exec(source.replace("VALUE", value), names := {"__name__": "__main__"})
        return Description(names["table"], names, {}).lines

    assert described("2") == described("2") != described("3")


def test_parameters_and_skipped_cells(open_chapter, tmp_path):
    results = tmp_path / "runs/interactive/results/smoke/mnist"
    reader = open_chapter("mnist")
    reader.set("alpah = 30")
    with pytest.raises(CellExecutionError, match="no parameter 'alpah'"):
        reader.run(reader.set_up)
    text = reader.run_all(f"budgets = 'A'; {OTHER}")
    assert "digits = (4, 7, 9)" in text
    assert "spot class 9" in " ".join(text.split()) and "class 8" not in text
    kept = files_of(results)
    assert json.loads(kept["run.json"])["parameters"]["digits"] == [4, 7, 9]

    # After a first run too, a misspelt parameter stops the next cell, until it is corrected.
    reader.set(f"budgets = 'A'; {OTHER}; alpah = 30")
    with pytest.raises(CellExecutionError, match="no parameter 'alpah'"):
        reader.run(reader.rest[-1])

    # A parameter that is edited after set-up stops every cell that would show or save.
    reader.set("budgets = 'A'")
    training = reader.place("study.compare")
    for cell in reader.rest[training:]:
        with pytest.raises(CellExecutionError, match="digits is now None"):
            reader.run(cell)

    # With the new settings set up, nothing is left of the old results.
    reader.run("mine = results", reader.set_up, "mine")
    for cell in reader.rest[training:]:
        with pytest.raises(CellExecutionError, match="is not defined"):
            reader.run(cell)
    assert files_of(results) == kept

    # A setting is a change wherever it is made. Figures keep their numbers out of order.
    reader.set_up = reader.set_up.replace("images=images", "images=images, digits=(1, 3, 8)")
    skipped = reader.place('study.figure("curves"')
    reader.set("budgets = 'A'")
    text = reader.run(reader.set_up, *reader.rest[:skipped], *reader.rest[skipped + 1 :])
    assert 'id="mnist-features"></a>**Figure 2.3.**' in text
    assert "digits = (1, 3, 8)" in text and "4, 7, 9" not in text
    assert json.loads((results / "run.json").read_bytes())["changed"] == ["budgets", "digits"]
    (earlier,) = tmp_path.glob("runs/interactive/earlier/*/results/smoke/mnist")
    assert files_of(earlier) == kept
    assert not (tmp_path / "runs/interactive/figures/mnist-curves.png").exists()


@pytest.mark.parametrize("name", ["method", "your_task"])
def test_a_skipped_cell_cannot_save_old_settings_under_new_ones(name, open_chapter, tmp_path):
    record = tmp_path / f"runs/interactive/results/smoke/{name}/run.json"
    reader = open_chapter(name)
    training = next(k for k, cell in enumerate(reader.rest) if "study.record(" in cell)
    reader.set()
    reader.run(reader.set_up, *reader.rest[:training])
    reader.set("alpha = 0.5")
    with pytest.raises(CellExecutionError, match="is now"):
        reader.run(reader.rest[training])
    reader.run(reader.set_up)
    with pytest.raises(CellExecutionError, match="is not defined"):
        reader.run(reader.rest[training])
    assert not record.exists()
    reader.run(*reader.rest[: training + 1])
    assert json.loads(record.read_bytes())["changes"]["alpha"] == "alpha = 0.5"


def test_each_claim_can_be_run_alone(open_chapter):
    reader = open_chapter("claims")
    cells = nbformat.read(notebook_path("claims"), 4).cells
    sections = [[]]
    for cell in cells[3:]:
        if cell.cell_type == "code":
            sections[-1].append(cell.source)
        elif cell.source.startswith("## "):
            sections.append([cell.source])
    first = next(k for k, each in enumerate(sections) if each and "## Claim" in each[0])
    shared = [cell for section in sections[:first] for cell in section[1:]]
    claims = [section[1:] for section in sections if section and "## Claim" in section[0]]
    assert len(claims) == 5
    reader.run(f"{reader.parameters}\nredraw = True")
    for claim in claims[1:]:  # the first one follows the shared cells anyway
        text = reader.run(reader.set_up, *shared, *claim)
        assert "**Table 5." in text or "**Figure 5." in text
