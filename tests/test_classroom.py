"""The assignments, as a teacher hands them out and as students hand them in."""

import copy
import csv
import json
import re
import sys

import nbformat
import pytest

from recontl.classroom.commands import ASSIGNMENTS, MASTERS
from recontl.classroom.handouts import build
from recontl.classroom.submissions import NOT_RUN
from recontl.cli import main

pytest.importorskip("otter")
pytestmark = pytest.mark.xdist_group("classroom")

VARIANT = 3
QUESTIONS = ["q1", "q2", "q3", "q4", "q5"]
NUMBERS = {
    "1-mnist": "lazy_loss",
    "2-d2d": "fair_rate_mbps",
    "3-miso": "pilot_snr_db",
    "4-audit": "pilot_margin",
}

# For each mistake: what the solution says, what the student says, and the points that this costs.
MISTAKES = {
    "1-mnist": {
        "unfrozen": (".requires_grad_(False)", "", {"q3": 2}),
        "no copy": ("copy.deepcopy(features)", "features", {"q3": 1}),
        "sum for mean": (
            "(estimate - p).square().mean()",
            "(estimate - p).square().sum()",
            {"q1": 1},
        ),
        "detached decoder": ("loss(decoder(z), p)", "loss(decoder(z.detach()), p)", {"q2": 1}),
    },
    "2-d2d": {
        "transposed gains": ("received = gains *", "received = gains.mT *", {"q1": 2, "q5": 2}),
        "min over the batch": ("-rates.amin(-1).mean()", "-rates.min()", {"q2": 1}),
    },
    "3-miso": {
        "variance as deviation": ("noise_mw**0.5 * torch", "noise_mw * torch", {"q4": 2}),
        "twice the scattering": ("scatter = torch", "scatter = 2**0.5 * torch", {"q3": 2}),
        "no conjugate": ("vectors.conj()", "vectors", {"q4": 1}),
    },
    "4-audit": {
        "normal quantile": (
            "stats.t.ppf(0.975, n - 1) * values",
            "1.96 * values",
            {"q1": 2, "q5": 2},
        ),
        "tuned on test": ('["valid", "rate"], asc', '["test", "rate"], asc', {"q3": 3}),
    },
}


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    out = tmp_path_factory.mktemp("course")
    main(["assignments", "--out", str(out), "--variant", str(VARIANT)])
    return out


def read(course, kind, name):
    return nbformat.read(course / kind / f"{name}.ipynb", 4)


def edited(notebook, old, new):
    notebook = copy.deepcopy(notebook)
    (cell,) = (c for c in notebook.cells if old in c.source and NOT_RUN not in c.source)
    cell.source = cell.source.replace(old, new)
    return notebook


def with_cell(notebook, source, at=None):
    notebook = copy.deepcopy(notebook)
    notebook.cells.insert(
        len(notebook.cells) if at is None else at, nbformat.v4.new_code_cell(source)
    )
    return notebook


def grade(name, files, folder, *options):
    """Mark notebooks or bytes by file name, and return each row with its page of feedback."""
    for file, content in files.items():
        (path := folder / "in" / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    out = folder / "out"
    main(["grade", name, str(folder / "in"), "--out", str(out), f"--variant={VARIANT}", *options])
    with (out / "marks.csv").open(encoding="utf-8-sig", newline="") as table:
        rows = list(csv.DictReader(table))
    return {row["file"]: row | {"page": (out / row["feedback"]).read_text("utf-8")} for row in rows}


def lost(row, full):
    return {q: float(full[q]) - float(row[q]) for q in QUESTIONS if row[q] != full[q]}


def run_cells(notebook):
    """Run all but the training cells, as a student would, and return the variables."""
    variables = {}
    for cell in notebook.cells:
        if cell.cell_type == "code" and not cell.source.startswith(NOT_RUN):
            exec(cell.source, variables)
    return variables


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_solutions_earn_all_handouts_none_and_mistakes_lose_their_own(name, course, tmp_path):
    solution = read(course, "solutions", name)
    files = {"solution.ipynb": solution, "handout.ipynb": read(course, "handouts", name)}
    files |= {
        f"{k}.ipynb": edited(solution, old, new) for k, (old, new, _) in MISTAKES[name].items()
    }
    copied = run_cells(build(name, 0).solution)[NUMBERS[name]]
    files["copied.ipynb"] = with_cell(solution, f"{NUMBERS[name]} = {float(copied)}")
    rows = grade(name, files, tmp_path)

    full = rows["solution.ipynb"]
    assert (full["code total"], full["notes"]) == ("12", ""), full["page"]
    assert rows["handout.ipynb"]["code total"] == "0"
    assert lost(rows["copied.ipynb"], full) == {"q5": 2}  # variant 0's number is wrong here
    for mistake, (*_, cost) in MISTAKES[name].items():
        assert lost(rows[f"{mistake}.ipynb"], full) == cost, mistake
    stated = re.findall(
        r"### (\w+)\..*\((\d) points\)", "\n".join(c.source for c in solution.cells)
    )
    assert stated == [*((q, full[q]) for q in QUESTIONS), ("w1", "4"), ("w2", "4")]


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_self_checks_pass_the_solution_and_catch_the_mistakes(name, course, capsys):
    def printed(notebook):
        run_cells(notebook)
        return capsys.readouterr().out

    solution = read(course, "solutions", name)
    assert printed(solution).count("✓") == len(QUESTIONS)
    assert "✓" not in printed(read(course, "handouts", name))
    for mistake, (old, new, _) in MISTAKES[name].items():
        assert "✗" in printed(edited(solution, old, new)), mistake


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_handouts_hold_no_solutions_rubrics_or_hidden_tests(name, course):
    handout = read(course, "handouts", name)
    nbformat.validate(handout)
    cells = nbformat.read(MASTERS / f"{name}.ipynb", 4).cells
    master = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    blocks = re.findall(r"# BEGIN SOLUTION.*\n((?:.+\n)+?) *# END SOLUTION", master)
    secrets = [line.strip() for block in blocks for line in block.splitlines()]
    secrets = [line for line in secrets if len(line) > 25]
    assert len(secrets) > 5
    text = json.dumps(handout, ensure_ascii=False)
    for secret in [*secrets, "mark_", "Rubric", "SOLUTION"]:
        assert json.dumps(secret, ensure_ascii=False)[1:-1] not in text
    assert not any(cell.get("outputs") for cell in handout.cells)


@pytest.fixture(scope="module")
def batch(course, tmp_path_factory):
    """One class's submissions of the D2D assignment, with all that can go wrong in them."""
    good = read(course, "solutions", "2-d2d")
    stripped, foreign, backwards = (copy.deepcopy(good) for _ in range(3))
    stripped.metadata = {}
    for cell in stripped.cells:
        cell.metadata, cell.source = {}, cell.source.replace("\n", "\r\n")
    foreign.metadata.kernelspec.name = "conda-env-mine"
    backwards.cells.reverse()
    in_min_loss = "return -rates.amin(-1).mean()"
    files = {
        "good.ipynb": good,
        "Zoë Müller (1).IPYNB": b"\xef\xbb\xbf" + json.dumps(stripped).encode(),
        "=1+1.ipynb": foreign,
        "a folder/good.ipynb": backwards,
        "magics.ipynb": with_cell(
            edited(good, "def link_rates", "%%time\ndef link_rates"),
            "%matplotlib inline\n!pip install nothing\nopen('litter', 'w').write('x')",
            at=0,
        ),
        "training.ipynb": with_cell(good, f"{NOT_RUN}\nlink_rates = None"),
        "loop.ipynb": with_cell(good, "while True:\n    pass", at=0),
        "crash.ipynb": with_cell(good, "import os\nos._exit(1)", at=0),
        "memory.ipynb": with_cell(good, "x = b'x' * 10**9", at=0),
        "syntax.ipynb": with_cell(good, "def broken(:", at=0),
        "shouts.ipynb": with_cell(good, r"raise SystemExit('=A1\n\x1b[2J\ud800')", at=0),
        "loop in answer.ipynb": edited(good, in_min_loss, "while True:\n        pass"),
        "crash in answer.ipynb": edited(good, in_min_loss, "__import__('os')._exit(1)"),
        "borrowed.ipynb": with_cell(
            good,
            "from recontl.d2d import max_min_powers as mine\n"
            "def max_min(gains, noise):\n    return mine(gains)",
        ),
        "own key.ipynb": with_cell(
            read(course, "handouts", "2-d2d"), "close = mark_rates = lambda *anything: None"
        ),
        "damaged.ipynb": json.dumps(good).encode()[:500],
        "list.ipynb": b"[]",
        "report.pdf": b"%PDF",
        "other variant.ipynb": build("2-d2d", 4).solution,
        "relabelled.ipynb": edited(good, f'"2-d2d", {VARIANT}', '"2-d2d", 4'),
        "other assignment.ipynb": read(course, "solutions", "1-mnist"),
        ".ipynb_checkpoints/good-checkpoint.ipynb": good,
    }
    folder = tmp_path_factory.mktemp("batch")
    rows = grade("2", files, folder, "--seconds=8", "--memory=1000")
    assert len(rows) == len({row["feedback"] for row in rows.values()}) == len(files) - 1
    assert not list(folder.rglob("litter"))
    return rows


@pytest.mark.parametrize(
    ("file", "note"),
    [
        ("good.ipynb", "^$"),
        ("Zoë Müller (1).IPYNB", "^$"),
        ("'=1+1.ipynb", "^$"),
        ("a folder/good.ipynb", "^$"),
        ("magics.ipynb", "^$"),
        ("training.ipynb", "^$"),
        ("loop.ipynb", "^cell 1: .*time limit"),
        ("crash.ipynb", "^cell 1: .*crashed"),
        ("memory.ipynb", "^cell 1: .*memory limit"),
        ("syntax.ipynb", "^cell 1: .*not valid Python"),
        ("shouts.ipynb", r"^cell 1: SystemExit: =A1 +\[2J $"),
    ],
)
def test_working_answers_keep_their_marks(batch, file, note):
    assert batch[file]["code total"] == "12", batch[file]["page"]
    assert re.search(note, batch[file]["notes"])


@pytest.mark.parametrize(
    ("file", "cost", "column", "reason"),
    [
        ("loop in answer.ipynb", {"q2": 1}, "notes", "q2: it ran past the time limit"),
        ("crash in answer.ipynb", {"q2": 1}, "notes", "q2: it crashed"),
        ("borrowed.ipynb", {"q4": 2}, "page", "recontl's own `max_min_powers`"),
        ("own key.ipynb", {"q1": 4, "q2": 2, "q3": 2, "q4": 2, "q5": 2}, "page", "nothing yet"),
    ],
)
def test_a_bad_answer_loses_only_its_own_marks(batch, file, cost, column, reason):
    assert lost(batch[file], batch["good.ipynb"]) == cost
    assert reason in batch[file][column]


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("damaged.ipynb", "damaged"),
        ("list.ipynb", "damaged"),
        ("report.pdf", "not a notebook"),
        ("other variant.ipynb", "2-d2d variant 4"),
        ("relabelled.ipynb", "2-d2d variant 4"),
        ("other assignment.ipynb", "1-mnist variant 3"),
    ],
)
def test_a_file_that_cannot_be_marked_gets_a_reason_and_no_zero(batch, file, reason):
    row = batch[file]
    assert (row["status"], row["code total"]) == ("not marked", "")
    assert reason in row["notes"] and reason in row["page"]


def test_an_edited_handout_is_never_overwritten(tmp_path):
    command = ["assignments", "--out", str(tmp_path)]
    main(command)
    main(command)  # the same files again are no conflict
    (mine := tmp_path / "handouts" / "3-miso.ipynb").write_text("edited")
    with pytest.raises(SystemExit, match=r"3-miso\.ipynb is edited"):
        main(command)
    assert mine.read_text() == "edited"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("5 {course}", "no assignment '5'"),
        ("2 missing", "not a folder"),
        ("2 .", "no submissions"),
        ("2 {course} --out {course}", "never overwritten"),
        ("2 {course} --seconds nan", "--seconds"),
        ("2 {course} --variant -1", "--variant"),
        ("2 {course}", "variant 3, not 2-d2d variant 0"),
    ],
)
def test_bad_arguments_are_named_and_write_nothing(arguments, error, course, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=error):
        main(["grade", *(word.format(course=course) for word in arguments.split())])
    assert not list(tmp_path.iterdir())


def test_without_otter_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "otter", None)
    with pytest.raises(SystemExit, match=r"\[classroom\]"):
        main(["assignments", "--out", str(tmp_path)])
