"""Reuse, recovery and scheduling of training runs."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from distributed import LocalCluster
from pandas.testing import assert_frame_equal

from recontl import Schedule, compare, d2d, mnist
from recontl.d2d import power_control
from recontl.experiment import run
from recontl.files import PACKAGE
from recontl.methods import METHODS, Method
from recontl.summary import select

pytestmark = pytest.mark.xdist_group("jobs")
APP = d2d.PowerControl(profile="smoke", scenario=d2d.Scenario(links=3))


@pytest.fixture
def count(empty_cache, capsys):
    """Compares, and also returns how many jobs had to run."""

    def call(app=APP, seeds=1, **options):
        table = compare(app, seeds=seeds, **options)
        return table, int(capsys.readouterr().err.split("reused, ")[1].split()[0])

    return call


def test_only_what_changed_is_run_again(count, monkeypatch):
    first, jobs = count()
    assert jobs == 5  # two sources, two stacks and the references
    again, jobs = count()
    assert jobs == 0
    assert count(APP.replace(alpha=1))[1] == 4  # not the conventional source
    assert count(APP.replace(target_size=50))[1] == 3  # neither source
    monkeypatch.setenv("RECONTL_FRESH_SINCE", str(time.time()))
    fresh, jobs = count()
    assert jobs == 5
    assert_frame_equal(first, again, check_exact=True)
    assert_frame_equal(first, fresh, check_exact=True)


def test_other_data_and_another_torch_are_run_again(count, monkeypatch):
    gains = d2d.simulate(200, APP.scenario).gains
    count(APP.replace(gains=gains))
    assert count(APP.replace(gains=gains.copy()))[1] == 0
    gains[7, 0, 1] *= 2
    assert count(APP.replace(gains=gains))[1] == 5
    monkeypatch.setattr("recontl.jobs.version", lambda name: "0")
    assert count(APP.replace(gains=gains))[1] == 5


def test_more_seeds_leave_the_earlier_ones(count):
    two, five, six = (count(seeds=n)[0] for n in (2, 5, 6))
    assert_frame_equal(select(six, seed=[0, 1]).reset_index(drop=True), two, rtol=1e-4)
    assert_frame_equal(six.query("seed < 5").reset_index(drop=True), five, check_exact=True)


def test_damaged_files_are_recomputed(count, empty_cache):
    first, _ = count()
    cut, flipped, swapped, whole, _ = sorted(empty_cache.rglob("*.safetensors"))
    cut.write_bytes(cut.read_bytes()[:100])
    data = flipped.read_bytes()
    flipped.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    swapped.write_bytes(whole.read_bytes())
    again, jobs = count()
    assert jobs == 3
    assert_frame_equal(first, again, check_exact=True)


def reckless(powers, coupled):
    return powers.sum(-1)


@pytest.mark.parametrize(
    "edit",
    [
        lambda patch: patch.setitem(power_control.OBJECTIVES, "min-rate", reckless),
        lambda patch: patch.setitem(power_control.OBJECTIVES, "min-rate", power_control.sum_rate),
        lambda patch: patch.setattr(power_control, "sinr", lambda x, coupled: x),
        lambda patch: patch.setattr(power_control.min_rate, "__code__", reckless.__code__),
        lambda patch: patch.setattr(d2d.PowerControl, "objective", lambda *_: "sum-rate"),
        lambda patch: patch.setitem(power_control.SOURCE_SIZES, "smoke", 300),
    ],
)
def test_an_edit_in_a_cell_never_gets_the_old_result(count, edit):
    old, _ = count()
    with pytest.MonkeyPatch.context() as patch:
        edit(patch)
        new, jobs = count()
    assert jobs == 5
    assert not select(new, method="regular")["value"].equals(select(old, method="regular")["value"])
    assert_frame_equal(count()[0], old, check_exact=True)


def test_replacing_one_of_torchs_losses_never_gets_the_old_result(count, monkeypatch):
    old, _ = count()
    monkeypatch.setattr("torch.nn.functional.mse_loss", lambda a, b: (a - b).abs().mean())
    assert not count()[0].equals(old)


def test_unedited_code_runs_in_the_workers(count, monkeypatch):
    monkeypatch.setattr("recontl.jobs._execute_here", None)
    assert count()[1] == 5


def test_code_from_outside_the_package_is_never_kept(count, empty_cache):
    class Mine(d2d.PowerControl):
        pass

    assert [count(Mine(**dict(APP)))[1] for _ in range(2)] == [5, 5]
    assert not list(empty_cache.rglob("*.safetensors"))


SCRIPT = """
import pathlib, sys
from recontl import Schedule, compare, d2d
app = d2d.PowerControl(profile="smoke", scenario=d2d.Scenario(links=3))
"""


def test_an_edited_file_never_gets_the_old_result(tmp_path, empty_cache):
    shutil.copytree(
        PACKAGE, tmp_path / "recontl", ignore=shutil.ignore_patterns("mnist", "masters")
    )
    file = tmp_path / "recontl/d2d/power_control.py"

    def python(*lines):
        code = SCRIPT + "\n".join(lines)
        return subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
        ).stderr

    call = "compare(app, ['conventional'], seeds=1)"
    edit = f"p = pathlib.Path({str(file)!r}); p.write_text(p.read_text().replace(%r, %r))"
    prose = edit % ('"""The size of each', '# A note.\n        """How big is each')
    assert "restart the kernel" in python(call, prose, call)
    loss = edit % (".min(-1).values", ".max(-1).values")
    assert "3 jobs reused, 0 to run" in python(call, loss)
    assert "0 jobs reused, 3 to run" in python(call)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_worker_and_carries_on(how, count, empty_cache):
    endless = "app.replace(target_schedule=Schedule(steps=10**9))"
    process = psutil.Popen(
        [sys.executable, "-c", f"{SCRIPT}compare({endless}, ['conventional'], seeds=1)"],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: len(list(empty_cache.rglob("*.safetensors"))) == 2)
        children = process.children(recursive=True)
        process.send_signal(how)
        wait_until(lambda: not any(map(alive, children)))
    finally:
        process.kill()
    assert children
    assert count()[1] == 4  # the source model survived


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def test_a_full_disk_loses_only_the_runs_in_flight(count, empty_cache, monkeypatch, capsys):
    write = Path.write_bytes

    def fill_up(path, content):
        if len(list(empty_cache.rglob("*.safetensors"))) < 2:
            return write(path, content)
        write(path, content[:10])
        raise OSError(28, os.strerror(28))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", fill_up)
        count()
    capsys.readouterr()
    assert not list(empty_cache.rglob("*.partial"))
    assert count()[1] == 3


def test_a_diverged_run_is_named_and_not_averaged(empty_cache):
    app = mnist.Digits(profile="smoke", target_schedule=Schedule(steps=20, rate=1e30))
    with pytest.raises(FloatingPointError, match="mnist-a target stage, regular, seed 4"):
        compare(app, ["regular"], seeds=[4])


def test_tuning_goes_by_validation_loss(empty_cache):
    grid = ((1e-7, 0.0), (3e-2, 0.0), (1e-6, 0.0))
    singles = [Method(str(k), transfers=False, grid=(point,)) for k, point in enumerate(grid)]
    (result,) = run([APP], [Method("tuned", transfers=False, grid=grid), *singles], seeds=1)
    losses = select(result.curves, task="target", metric="loss").groupby("method")["value"].min()
    assert losses["tuned"] == losses["1"] < losses[["0", "2"]].min()
    assert select(result.metrics, method="tuned", metric="chosen_rate")["value"].item() == 3e-2
    assert len({method.grid for name, method in METHODS.items() if "-tuned" in name} - {None}) == 1


def test_a_cluster_gives_the_same_numbers_even_if_a_worker_is_killed(count, monkeypatch):
    app = APP.replace(source_schedule=Schedule(steps=1000))
    local, _ = count(app, seeds=2)
    monkeypatch.setenv("RECONTL_FRESH_SINCE", str(time.time()))
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        killed = []

        def kill_a_busy_worker():
            workers = cluster.scheduler.workers
            wait_until(lambda: any(each.processing for each in workers.values()))
            busy = next(each for each in workers.values() if each.processing)
            os.kill(busy.pid, signal.SIGKILL)
            killed.append(busy.pid)

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        remote, jobs = count(app, seeds=2, scheduler=cluster.scheduler_address)
        killer.join()
    assert (jobs, len(killed)) == (8, 1)
    assert_frame_equal(local, remote, check_exact=True)
