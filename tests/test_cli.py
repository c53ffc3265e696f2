"""`recontl run`: what it refuses, what it writes, and what it leaves alone."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time

import nbformat
import pandas as pd
import psutil
import pytest

from recontl.files import HOME, PACKAGE
from recontl_paper import folder, parameters, runner
from recontl_paper.cli import main, parser, plan
from recontl_paper.parameters import NOTEBOOKS, check, notebook_path, written_in
from recontl_paper.publish import _update_outputs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mnst", "'mnst'; choose from method, mnist, d2d"),
        ("d2d -p alhpa 3", "'alhpa'; choose from alpha"),
        ("d2d -p alpha much", "alpha = 'much': Input should be a valid number"),
        ("d2d -p alpha -1", "alpha = ' ?-1': Input should be greater than or equal to 0"),
        ("d2d -p alpha nan", "finite"),
        ("d2d -p layout C", "'A' or 'B'"),
        ("d2d -p links 51", "from 2 to 50"),
        ("d2d -p gains_file missing.npy", "gains_file"),
        ("d2d -p gains_file THIS -p power_dbm 30", "your own bandwidth_hz, noise_dbm_per_hz"),
        ("d2d -p gains_unit db", "needs a gains_file"),
        ("mnist -p digits [0,1]", r"target_digit must be one of the digits \[0, 1\]"),
        ("mnist -p source_digit 8", "source_digit and target_digit must differ"),
        ("mnist -p target_size 1.5e0", "valid integer"),
        ("mnist -p feature_layer 4", "less than or equal to 3"),
        ("--seeds 0", "seeds = '0'"),
        ("claims --profile paper", "'smoke' or 'fast'"),
        ("--publish --profile smoke", "refuses the smoke profile"),
        ("--publish miso -p alpha 1", r"refuses changed parameters \(miso: alpha\)"),
        ("--publish --seeds 1", "seeds"),
        ("--redraw miso -p pilots 8", "pilots"),
        ("miso --redraw --from nowhere", "nowhere has no results of miso"),
        ("miso --from nowhere -p alpha 1", "draws a run as it was"),
        ("miso --same-results", "goes with --redraw --publish"),
        ("method --device cuda:7", "'cuda:7' is not on this machine"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_written(arguments, message, tmp_path):
    words = [__file__ if word == "THIS" else word for word in arguments.split()]
    with pytest.raises(SystemExit, match=message) as error:
        main(["run", *words, "--out", str(tmp_path / "out")])
    assert "\n" not in error.value.code
    assert not (tmp_path / "out").exists()


def test_an_unreachable_scheduler_is_an_error(tmp_path):
    with socket.socket() as closed, pytest.raises(SystemExit, match="cannot reach a Dask"):
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        main(["run", "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}", "--out", str(tmp_path)])


def test_checking_arguments_imports_nothing_slow():
    code = """
import sys
from recontl_paper.cli import main
try:
    main(["run", "d2d", "-p", "alpha", "-1"])
finally:
    print({"torch", "pandas", "papermill", "otter"} & set(sys.modules))"""
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True).stdout.strip() == b"set()"
    )


def planned(words):
    return plan(parser().parse_args(["run", *words.split()]))


@pytest.mark.parametrize("digits", ["[4,7,9]", "4,7,9", "(4, 7, 9)", "4 7 9"])
def test_text_values_are_understood(digits):
    values = {"digits": digits, "source_digit": 7, "target_digit": "9", "target_size": "1e2"}
    given, _ = check("mnist", values | {"alpha": "1e-3"})
    assert (given.digits, given.target_digit, given.target_size) == ((4, 7, 9), 9, 100)
    assert given.alpha == 0.001


def test_presets_follow_other_parameters():
    assert check("d2d", {"fading": "false", "layout": "B"})[0].links == 15
    assert check("mnist", {"dataset": "fashion"})[0].digits == (0, 5, 7)


def test_a_negative_number_may_have_an_exponent(monkeypatch):
    seen = []
    monkeypatch.setattr("recontl_paper.cli.run", seen.append)
    main(["run", "d2d", "-p", "noise_dbm_per_hz", "-1.69e2", "-p", "power_dbm", "-.5"])
    assert plan(seen[0])[1]["d2d"] == {"noise_dbm_per_hz": -169, "power_dbm": -0.5, "redraw": False}


def test_a_path_may_begin_like_a_negative_number(monkeypatch, tmp_path):
    seen = []
    monkeypatch.setattr("recontl_paper.cli.run", seen.append)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "-1").mkdir()
    main(["run", "mnist", "-p", "data_folder", "-1", "--out", "-2"])
    assert plan(seen[0])[1]["mnist"]["data_folder"] == str(tmp_path.resolve() / "-1")
    assert seen[0].out.name == "-2"


def test_by_default_the_papers_chapters_train_and_the_others_are_redrawn():
    quick, everything = planned("")[1], planned("--all")[1]
    assert list(quick) == list(everything) == list(NOTEBOOKS)
    trained = {name: run["seeds"] for name, run in quick.items() if not run["redraw"]}
    assert trained == {"method": 5, "mnist": 5, "d2d": 5, "miso": 5}
    assert all(run == {"redraw": False} for run in everything.values())
    assert list(planned("--profile paper")[1]) == ["mnist", "d2d", "miso"]


def test_a_profile_in_the_notebook_is_the_runs_profile(monkeypatch):
    monkeypatch.setattr(parameters, "written_in", lambda name: {"profile": "smoke"})
    assert planned("mnist")[0] == "smoke"
    with pytest.raises(ValueError, match="refuses the smoke profile"):
        planned("mnist --publish")


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_committed_parameters_are_the_published_ones(name):
    assert not check(name, written_in(name))[0].changes()


def test_bare_papermill_refuses_a_misspelt_parameter(tmp_path):
    command = [sys.executable, "-m", "papermill", notebook_path("method"), tmp_path / "out.ipynb"]
    done = subprocess.run([*command, "-p", "alhpa", "1"], capture_output=True, text=True)
    assert done.returncode
    assert "method has no parameter 'alhpa'; it has alpha" in done.stderr


def test_a_run_keeps_a_readers_edits_in_any_locale(tmp_path):
    out = tmp_path / "my results"
    folder.save(out, {"notebooks/1-method.ipynb": b"as a run left it"})
    notebook_path("method", out).write_text("My notes")
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [sys.executable, "-m", "recontl", "run", "method", "--redraw", "--out", out]
    subprocess.run(command, env=os.environ | ascii_only, check=True)
    assert (out / "notebooks/1-method-edited.ipynb").read_text() == "My notes"
    assert nbformat.read(notebook_path("method", out), 4).cells[0].source.startswith("# The method")


def files_in(root):
    paths = (path for path in root.rglob("[!.]*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_text() for path in paths}


def test_two_runs_in_one_folder_never_mix_and_lose_nothing(tmp_path):
    first = {"figures/a-x.png": b"1", "figures/a-y.png": b"1", "results/fast/a/run.json": b"1"}
    folder.save(tmp_path, first, "a", "fast-1")
    folder.save(tmp_path, {"figures/b-x.png": b"b"}, "b", "fast-1")
    (tmp_path / "figures/a-mine.png").write_text("mine")
    (tmp_path / "figures/a-z.png").write_text("mine too")
    folder.save(tmp_path, {"figures/a-x.png": b"2", "figures/a-z.png": b"2"}, "a", "fast-2")
    assert files_in(tmp_path) == {
        "figures/a-x.png": "2",
        "figures/a-z.png": "2",
        "figures/a-z-edited.png": "mine too",
        "figures/a-mine.png": "mine",
        "figures/b-x.png": "b",
        **{f"earlier/fast-1/{name}": "1" for name in first},
    }


def test_a_released_runs_folder_can_be_written_to_and_loses_nothing(tmp_path):
    old = {"notebooks/2-a.ipynb": '"recontl_sources"', "results/fast/a/metrics-old.csv": "old"}
    for name, text in old.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    folder.refuse_foreign(tmp_path, ["a"])
    folder.save(tmp_path, {"results/fast/a/metrics-new.csv": b"new"}, "a", "fast-1")
    assert list(files_in(tmp_path / "results/fast/a")) == ["metrics-new.csv"]
    assert sorted(files_in(tmp_path).values()) == sorted([*old.values(), "new"])


@pytest.mark.parametrize(("cell", "updated"), [(0, True), (1, False)])
def test_publishing_keeps_edits_made_during_the_run(tmp_path, cell, updated):
    executed, edited = (nbformat.read(notebook_path("method"), 4) for _ in range(2))
    executed.cells[1].outputs = [nbformat.v4.new_output("stream", text="new")]
    edited.cells[cell].source += "\n# mine"
    nbformat.write(edited, path := tmp_path / "notebook.ipynb")
    _update_outputs(path, executed)
    result = nbformat.read(path, 4)
    assert result.cells[cell].source.endswith("# mine")
    assert bool(result.cells[1].outputs) == updated


def test_publishing_replaces_only_what_ran(tmp_path):
    shutil.copytree(HOME / "paper/recontl_paper", tmp_path / "paper/recontl_paper")
    for part in (PACKAGE, HOME / "notebooks", HOME / "results", HOME / "figures"):
        shutil.copytree(part, tmp_path / part.name)
    shutil.copy(HOME / "README.md", tmp_path)
    notebook = notebook_path("method", tmp_path)
    text = notebook.read_text("utf-8").replace("steps=1000", "steps=30")
    notebook.write_text(text.replace('figure(\\"toy', 'figure(\\"small'), "utf-8")
    (tmp_path / "figures/method-mine.png").write_text("mine")

    def snapshot():
        files = (
            p
            for p in tmp_path.rglob("*.*")
            if not {"runs", "recontl", "recontl_paper"} & set(p.relative_to(tmp_path).parts)
        )
        return {
            p.relative_to(tmp_path).as_posix(): p.read_bytes() for p in files if p.stat().st_size
        }

    before = snapshot()
    command = [sys.executable, "-m", "recontl", "run", "method", "--publish", "--out", "runs"]
    (mine := tmp_path / "runs/published/notes.txt").parent.mkdir(parents=True)
    mine.write_text("mine")
    subprocess.run(command, cwd=tmp_path, check=True)
    assert mine.read_text() == "mine"
    after = snapshot()
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    assert {
        "results/fast/method/trials.csv",
        "figures/method-small.png",
        "notebooks/1-method.ipynb",
    } <= changed
    assert json.loads(after["results/fast/method/run.json"])["commit"] is None  # the copy ran
    assert all("method" in name for name in changed)
    assert "figures/method-toy.png" not in after
    assert after["figures/method-mine.png"] == b"mine"
    assert set(pd.read_csv(tmp_path / "figures/tables/metrics.csv")["profile"]) == {"fast", "paper"}


def test_another_checkout_is_not_overwritten(tmp_path):
    shutil.copytree(HOME / "figures", tmp_path / "figures")
    with pytest.raises(SystemExit, match="which no run wrote"):
        main(["run", "method", "--redraw", "--out", str(tmp_path)])


@pytest.fixture
def chapters_of(tmp_path, monkeypatch):
    """Runs these cells, by name, in the place of chapters. Two may run at once."""

    def run(**cells):
        def chapter(name, home=None):
            if home:
                return notebook_path(name, home)
            sources = cells[name].split("\n\n")  # an empty line starts another cell
            notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
            notebook.metadata.kernelspec = runner.KERNELSPEC
            nbformat.write(notebook, path := tmp_path / f"{name}.ipynb")
            return path

        monkeypatch.setattr(runner, "notebook_path", chapter)
        return runner.execute_all({name: {} for name in cells}, tmp_path / "out")

    monkeypatch.setattr(runner, "_chapters_at_once", lambda: 2)
    monkeypatch.chdir(tmp_path)
    return run


def test_a_dead_kernel_does_not_stop_the_later_chapters(chapters_of):
    done = chapters_of(mnist="import os; os._exit(1)", d2d="1 + 1", miso="1 + 2")
    assert "its kernel died" in str(done["mnist"])
    assert done["d2d"].cells[-1].outputs[0].data["text/plain"] == "2"
    assert done["miso"].cells[-1].outputs[0].data["text/plain"] == "3"


def test_a_chapter_that_exits_early_is_not_taken_for_finished(chapters_of, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        chapters_of(mnist="raise SystemExit\n\n1 + 1")
    assert not (tmp_path / "out/notebooks").exists()


def after(file, then):
    """A cell that waits for a file."""
    return f"import os, time\nwhile not os.path.exists({file!r}): time.sleep(0.05)\n{then}"


def test_two_chapters_run_at_once_and_one_shows_its_progress(chapters_of, capsys):
    second = "print('\\rsecond bar', flush=True); import time; time.sleep(0.5); open('begun', 'w')"
    chapters_of(mnist=after("begun", "print('\\rfirst bar')"), d2d=second)
    said = capsys.readouterr().err
    assert said.index("mnist: training") < said.index("first bar") < said.index("d2d: training")
    assert "second bar" not in said


@pytest.mark.skipif(os.name != "posix", reason="it sends itself a signal")
def test_ctrl_c_ends_every_kernel_and_starts_no_other(chapters_of, tmp_path):
    def interrupt():
        while not all((tmp_path / name).is_symlink() for name in "ab"):
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    cell = "import os, time; os.symlink(str(os.getpid()), {!r}); time.sleep(600)"
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        chapters_of(mnist=cell.format("a"), d2d=cell.format("b"), miso=cell.format("c"))
    signal.signal(signal.SIGINT, handler)
    assert not any(psutil.pid_exists(int((tmp_path / name).readlink().name)) for name in "ab")
    assert not (tmp_path / "c").is_symlink()
