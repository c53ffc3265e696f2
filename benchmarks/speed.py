"""Times recontl and the plain loop of `baseline.py` on slices of the `paper` schedule.

    python benchmarks/speed.py [source] [target] [api] [sweep] [scaling]

Both sides are timed without making the data: recontl's time is that of a slice, less that
of the same call with two steps. Run it on an idle machine.
"""

import contextlib
import io
import os
import resource
import sys
import tempfile
import time
from itertools import product

import baseline
import loky
import pandas as pd
import torch
from torch import nn
from tqdm import tqdm

import recontl
from recontl import d2d, miso, mnist
from recontl.engine.workers import workers

APPS = {
    name: (app, app.profiles()["paper"])
    for name, app in [
        ("MNIST A", mnist.Digits()),
        ("D2D", d2d.PowerControl()),
        ("MISO", miso.Localisation()),
    ]
}
BLINK = recontl.Schedule(steps=1)


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):
        function(*arguments, **options)
    return time.perf_counter() - start


def ours(app, stage, seeds):
    """Seconds per seed that `compare` spends on the stage's steps."""
    key = f"{stage}_schedule"
    schedule = getattr(app, key)
    _warm_up, set_up, whole = (
        seconds(recontl.compare, app.replace(**{key: schedule.replace(steps=n)}), seeds=seeds)
        for n in (1, 2, schedule.steps + 2)
    )
    return (whole - set_up) / seeds


def multiply_rates():
    """GFLOP/s on all cores for a 2,000×150 by 150×150 product: torch's default, and oneDNN."""
    x, w = torch.randn(2000, 150), torch.randn(150, 150)
    rates = []
    for rows in (x, x.to_mkldnn()):
        best = min(seconds(nn.functional.linear, rows, w) for _ in range(500))
        rates.append(2 * 2000 * 150 * 150 / best / 1e9)
    return rates


def source_gflop(app):
    """The matrix products of the two source models that recontl trains for a seed."""
    schedule = app.source_schedule
    network, decoder = (
        [layer.weight.numel() for layer in module if isinstance(layer, nn.Linear)]
        for module in (app.new_network("source", 0), app.new_decoder())
    )
    forward = 2 * (2 * sum(network) + sum(decoder))
    training = (3 * forward - 4 * network[0]) * schedule.batch * schedule.steps
    every = schedule.validate_every or len(app.task("source", 0).train[0]) // schedule.batch
    return (training + forward * 5000 * (schedule.steps // every)) / 1e9


def source():
    default, onednn = multiply_rates()
    print(f"Matrix multiply: {default:.0f} GFLOP/s by default, {onednn:.0f} with oneDNN")
    for name, steps in [("D2D", 600), ("MISO", 200)]:
        app, (schedule, _) = APPS[name]
        app = app.replace(
            profile="paper", source_schedule=schedule.replace(steps=steps), target_schedule=BLINK
        )
        plain, fast = baseline.three_methods(app, "source"), ours(app, "source", 2)
        rate = source_gflop(app) / fast
        note = f"{rate:.0f} GFLOP/s: {rate / default:.0%} of default, {rate / onednn:.0%} of oneDNN"
        yield f"{name} source, {steps:,} steps", plain, fast, note


def target():
    for name, steps in [("MNIST A", 4000), ("D2D", 2000), ("MISO", 1000)]:
        app, (_, schedule) = APPS[name]
        app = app.replace(
            profile="smoke", source_schedule=BLINK, target_schedule=schedule.replace(steps=steps)
        )
        plain = baseline.three_methods(app, "target")
        for seeds in (1, 10):
            fast = ours(app, "target", seeds)
            yield f"{name} target, {steps:,} steps, {seeds} seed(s)", plain, fast, "per seed"


def api():
    """A user's own modules through `train_source`, in this process, on all cores."""
    convolutions = nn.Sequential(
        nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 4)
    )
    dense = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 4))
    wide = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 4))
    for name, model, shape, batch, steps in [
        ("small dense", dense, (20,), 64, 5000),
        ("wide dense", wide, (256,), 512, 1000),
        ("convolutional", convolutions, (1, 16, 16), 64, 1000),
    ]:
        data, valid = ((torch.randn(n, *shape), torch.randint(4, (n,))) for n in (8192, 1024))
        schedule, loss = recontl.Schedule(steps=steps, batch=batch), nn.functional.cross_entropy
        problem = recontl.Problem(
            model, "1", recontl.Task(data, loss, valid=valid, schedule=schedule)
        )

        def plain_loss(x, y, model=model, loss=loss):
            return loss(model(x), y)

        plain_call = list(model.parameters()), model, plain_loss, data, valid, schedule
        plain = min(seconds(baseline.train, *plain_call) for _ in range(3))
        fast = min(seconds(recontl.train_source, problem, "conventional") for _ in range(3))
        yield f"Your own {name} network, {steps:,} steps", plain, fast, ""


def sweep():
    """`sweep`, against `compare` at each of its points with nothing shared."""
    schedule = recontl.Schedule(steps=500, batch=32, rate=1e-3, validate_every=100)
    app = mnist.Digits(digits=(2, 3, 5), source_digit=2, target_digit=5)
    app = app.replace(source_schedule=schedule, target_schedule=schedule)
    grid = {"alpha": [0.5, 2, 8], "target_size": [40, 160], "feature_layer": [1, 2]}
    points = [dict(zip(grid, each, strict=True)) for each in product(*grid.values())]
    seconds(recontl.compare, app.replace(alpha=0))  # starts the workers
    fast = seconds(recontl.sweep, app, seeds=5, **grid)
    plain = sum(seconds(recontl.compare, app.replace(**p), fresh_since=time.time()) for p in points)
    yield "A sweep of 12 points and 5 seeds", plain, fast, "against a loop of compare"


def scaling():
    for n, links, side_m in [
        (10_000, 10, 150),
        (100_000, 10, 150),
        (10_000, 50, 335),
        (1000, 100, 475),
    ]:
        scenario = d2d.Scenario(links=links, side_m=side_m)
        gains = d2d.simulate(n, scenario).gains
        size = f"{n:,} layouts of {links}"
        yield f"Simulating {size}", None, seconds(d2d.simulate, n, scenario), ""
        for solver in (d2d.max_min_powers, d2d.fractional_programming):
            yield f"{solver.__name__}, {size}", None, seconds(solver, gains, scenario), ""


if __name__ == "__main__":
    parts = {part.__name__: part for part in (source, target, api, sweep, scaling)}
    print(f"{loky.cpu_count()} cores, torch {torch.__version__}")
    torch.optim.Adam([torch.zeros(1)])  # its first call imports half of torch
    with tempfile.TemporaryDirectory() as os.environ["RECONTL_CACHE"]:
        rows = [
            row for name in sys.argv[1:] or parts for row in tqdm(parts[name](), name, leave=False)
        ]
    table = pd.DataFrame(rows, columns=["", "plain loop, s", "recontl, s", "note"])
    table.insert(3, "ratio", table["plain loop, s"].astype(float) / table["recontl, s"])
    print(table.to_markdown(index=False, floatfmt=".2f").replace(" nan ", "     "))
    with workers(loky.cpu_count(), None) as pool:
        pool.shutdown()  # the system reports on children once they have ended
    for name, who in [
        ("this process", resource.RUSAGE_SELF),
        ("a worker", resource.RUSAGE_CHILDREN),
    ]:
        unit = 1 if sys.platform == "darwin" else 1024
        print(f"Peak memory of {name}: {resource.getrusage(who).ru_maxrss * unit / 1e9:.2f} GB")
