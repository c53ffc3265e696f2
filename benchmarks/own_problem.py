"""`compare` with no options: its answer on measured data, its memory, and its speed.

python benchmarks/own_problem.py wifi ujiindoorloc.zip
python benchmarks/own_problem.py memory
python benchmarks/own_problem.py speed
"""

import argparse
import copy
import resource
import sys
import time
import zipfile
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from torch import nn

import recontl
from recontl.summary import summarise


def dense(*widths):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def wifi(archive):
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
        recontl.Problem(floors, "3", source, target, target_model=places), seeds=3
    )
    print(summarise(table[table["metric"] == "error_m"], "method", ["metric"]))
    print(f"{time.perf_counter() - start:.0f} s")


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
    parser.add_argument("what", choices=["wifi", "memory", "speed"])
    parser.add_argument("archive", nargs="?", help="UJIIndoorLoc's zip file, for wifi")
    given = parser.parse_args()
    if given.what == "wifi":
        wifi(given.archive or parser.error("wifi needs the archive"))
    else:
        {"memory": memory, "speed": speed}[given.what]()
