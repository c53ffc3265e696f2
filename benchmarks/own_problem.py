"""`compare` and `assess` with no options: their answers on real data, memory and speed.

python benchmarks/own_problem.py wifi ujiindoorloc.zip
python benchmarks/own_problem.py fashion /usr/share/datasets/fashion-mnist
python benchmarks/own_problem.py assess
python benchmarks/own_problem.py memory
python benchmarks/own_problem.py speed
"""

import argparse
import copy
import os
import resource
import sys
import time
import zipfile
from itertools import pairwise
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import recontl
from recontl.summary import differences, summarise


def dense(*widths):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def report_time(start):
    """The clock's time, and the processor time of this process and its workers."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    busy = sum(sum(each.cpu_times()[:2]) for each in processes)
    print(f"{time.perf_counter() - start:.0f} s by the clock, {busy:.0f} s of processor time")


def fashion(folder, jobs):
    """Fashion-MNIST at 14×14: from three groups of classes to all ten, with 100 labels."""

    def shrunk(pixels):
        return pixels.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196) / 255

    images = recontl.mnist.load_folder(folder)
    x, y = shrunk(images.train_pixels), images.train_classes
    test = shrunk(images.test_pixels), images.test_classes
    groups = np.array([0, 1, 0, 1, 0, 2, 0, 2, 1, 2])  # tops, footwear, and the rest
    loss, metrics = nn.CrossEntropyLoss(), {"accuracy": lambda a, b: 100 * (a.argmax(1) == b)}
    problem = recontl.Problem(
        dense(196, 128, 32, 32, 3),
        "3",
        recontl.Task((x[:6000], groups[y[:6000]]), loss),
        recontl.Task((x[30_000:40_000], y[30_000:40_000]), loss, test=test, metrics=metrics),
        target_model=dense(196, 128, 32, 32, 10),
        target_size=100,
        baselines={"logistic": LogisticRegression(max_iter=1000)},
    )
    start = time.perf_counter()
    print(recontl.assess(problem, seeds=3, jobs=jobs))
    report_time(start)
    table = recontl.compare(problem, seeds=10, jobs=jobs).query("metric == 'accuracy'")
    print(summarise(table, "method", "metric"))
    print(summarise(differences(table, against="logistic"), "method", "metric"))


def wifi(archive, jobs):
    """UJIIndoorLoc: from the floor to the position, with 200 scans and untouched coordinates."""

    def scans(name):
        with zipfile.ZipFile(archive) as files:
            table = pd.read_csv(files.open(f"UJIndoorLoc/{name}Data.csv"), encoding="utf-8")
        dbm = table.filter(like="WAP").to_numpy()
        x = np.where(dbm == 100, 0, (dbm + 105) / 105)
        x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9)
        floor = np.array([0, 4, 8])[table["BUILDINGID"]] + table["FLOOR"].to_numpy()
        return x, floor, table[["LONGITUDE", "LATITUDE"]].to_numpy()

    (x, floor, place), (test_x, _, test_place) = scans("training"), scans("validation")
    few = np.random.default_rng(0).choice(len(x), 200, replace=False)
    metrics = {"error_m": lambda guess, truth: (guess - truth).norm(dim=1)}
    source = recontl.Task((x, floor), nn.CrossEntropyLoss())
    scarce, test = (x[few], place[few]), (test_x, test_place)
    target = recontl.Task(scarce, nn.MSELoss(), test=test, metrics=metrics)
    floors, places = (dense(520, 256, 64, 64, outputs) for outputs in (13, 2))
    start = time.perf_counter()
    table = recontl.compare(
        recontl.Problem(floors, "3", source, target, target_model=places), seeds=3, jobs=jobs
    )
    print(summarise(table[table["metric"] == "error_m"], "method", ["metric"]))
    report_time(start)


def example(size, schedule):
    """The manual's first problem, with `size` samples."""
    torch.manual_seed(0)
    z, mixing, x = torch.randn(size, 3), torch.randn(3, 100), torch.randn(size, 100).mul_(1.5)
    for causes, rows in zip(z.split(1000), x.split(1000), strict=True):
        rows += (causes @ mixing).tanh()
    loss, test = nn.MSELoss(), (x[-960:], z[-960:, 2:])
    source = recontl.Task((x[:-1000], z[:-1000, :1]), loss, schedule=schedule)
    target = recontl.Task((x[-1000:-960], z[-1000:-960, 2:]), loss, test=test, schedule=schedule)
    return recontl.Problem(dense(100, 8, 32, 1), "1", source, target)


def assess():
    """On three seeds, with a small source set and a large one. The first starts the workers."""
    for size in (2000, 100_000):
        problem, start = example(size, schedule=None), time.perf_counter()
        recontl.assess(problem, seeds=3)
        print(f"{size - 1000:,} source samples: {time.perf_counter() - start:.0f} s")


def memory():
    """The growth of this process's peak, with the data itself, over the size of the data."""

    def peak(size):
        problem = example(size, recontl.Schedule(steps=200))
        recontl.train_target(problem, recontl.train_source(problem))
        unit = 1 if sys.platform == "darwin" else 1024
        return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before = peak(1100)  # torch, and all that it loads on first use
    for size in (60_000, 600_000):
        print(f"{size * 400 / 1e6:.0f} MB of data: {(peak(size) - before) / (size * 400):.2f}×")


def plain_fit(module, loss, x, y, steps):
    """Adam, with a fifth held out, and the best checkpoint of all the epochs."""
    adam, held, lowest = torch.optim.Adam(module.parameters()), len(x) // 5, np.inf
    batch = min(64, len(x) - held)
    while steps > 0:
        for rows in (held + torch.randperm(len(x) - held)).split(batch)[:steps]:
            adam.zero_grad()
            loss(x[rows], y[rows]).backward()
            adam.step()
            steps -= 1
        with torch.no_grad():
            if (value := loss(x[:held], y[:held]).item()) < lowest:
                lowest, best = value, copy.deepcopy(module.state_dict())
    module.load_state_dict(best)


def plain_seed(problem, steps):
    """The five networks that `compare` trains for one seed."""
    mse = nn.functional.mse_loss
    for alpha in (0, 3):
        model, decoder, head = dense(100, 8, 32, 1), dense(8, 200, 100), dense(8, 32, 1)

        def combined(x, y, model=model, decoder=decoder, alpha=alpha):
            z = model[1](model[0](x))
            loss = mse(model[4](model[3](model[2](z))), y)
            return loss + alpha * mse(decoder(z), x) if alpha else loss

        plain_fit(nn.ModuleList([model, decoder]), combined, *problem.source.train, steps)
        x, y = problem.target.train
        plain_fit(head, lambda z, y, head=head: mse(head(z), y), model[:2](x).detach(), y, steps)
    whole = dense(100, 8, 32, 1)
    plain_fit(whole, lambda x, y: mse(whole(x), y), *problem.target.train, steps)


def speed(steps=2000, seeds=5):
    """The first call also starts the workers."""
    problem, seconds = example(6000, recontl.Schedule(steps=steps)), {}
    plain_seed(problem, 1)
    for name, work in {
        "plain loop": lambda: [plain_seed(problem, steps) for _ in range(seeds)],
        "compare, first call": lambda: recontl.compare(problem, seeds=seeds),
        "compare, again": lambda: recontl.compare(problem, seeds=range(seeds, 2 * seeds)),
    }.items():
        start = time.perf_counter()
        work()
        seconds[name] = time.perf_counter() - start
        print(f"{name}: {seconds[name]:.1f} s, {seconds['plain loop'] / seconds[name]:.1f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["wifi", "fashion", "assess", "memory", "speed"])
    parser.add_argument("data", nargs="?", help="UJIIndoorLoc's zip, or Fashion-MNIST's folder")
    parser.add_argument("--jobs", type=int, help="how many processes train at once")
    given = parser.parse_args()
    cache = TemporaryDirectory()  # so that no finished run is reused
    os.environ["RECONTL_CACHE"] = cache.name
    if given.what in ("wifi", "fashion"):
        data = given.data or parser.error(f"{given.what} needs its data")
        {"wifi": wifi, "fashion": fashion}[given.what](data, given.jobs)
    else:
        {"assess": assess, "memory": memory, "speed": speed}[given.what]()
