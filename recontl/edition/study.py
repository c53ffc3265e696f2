"""A notebook's link to the outside: its parameters, its training and its records."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import safetensors.numpy
from torch import nn

from recontl import experiment
from recontl.application import Application, PaperApplication
from recontl.edition import records, tables
from recontl.edition.page import Page
from recontl.edition.parameters import assignments, check, written_in
from recontl.experiment import STAGES, Comparison
from recontl.files import HOME, IN_CHECKOUT, write
from recontl.methods import PAPER_METHODS, Method
from recontl.networks import count_parameters
from recontl.settings import Settings
from recontl.summary import by_seed, estimate, select

S = TypeVar("S", bound=Settings)


class Study(Page):
    """Checks a notebook's parameters, and then computes its results or reads the published ones.

    `namespace` is the notebook's `globals()`, straight after its parameters cell.
    """

    def __init__(self, notebook: str, namespace: Mapping[str, Any]) -> None:
        self.parameters: Any = check(notebook, _parameters_in(notebook, namespace))
        self.profile, self.seeds = self.parameters.profile, self.parameters.seeds
        self.changes = sorted(self.parameters.changes())
        self.redraw = os.environ.get("RECONTL_REDRAW", "0") not in ("", "0")
        default = (HOME if IN_CHECKOUT else Path.cwd()) / "runs" / "interactive"
        warning = "Smoke test: these are not results. " * (self.profile == "smoke")
        warning += f"Changed scenario: {', '.join(self.changes)}." * bool(self.changes)
        super().__init__(notebook, Path(os.environ.get("RECONTL_OUT") or default), warning)
        self.results = records.published() if self.redraw else self.out / "results"
        self.folder = self.results / self.profile / notebook
        self._settings: list[dict[str, Any]] = []
        self._written: set[Path] = set()
        self._provenance = records.provenance()  # now, since the checkout may move on meanwhile

        if self.redraw:
            if not (self.folder / "run.json").is_file():
                raise ValueError(f"{notebook} has no published {self.profile} run to redraw")
            seeds = json.loads((self.folder / "run.json").read_bytes())["seeds"]
            if changes := self.changes + ["seeds"] * (len(seeds) != self.seeds):
                raise ValueError(f"a redraw shows the published run, so it cannot change {changes}")
        origin = "Redrawn from the published" if self.redraw else "Computing a new"
        self.say(f"*{origin} `{self.profile}` run, with {self.seeds} seed(s).* {self.warning}")

    # Computing

    def make(self, kind: type[S], **more: Any) -> S:
        """A scenario or application, from the parameters that it has fields for."""
        return kind(**{k: v for k, v in self.parameters if k in kind.model_fields} | more)

    def run(
        self,
        apps: Sequence[Application],
        methods: Sequence[str | Method] = PAPER_METHODS,
        seeds: int | Iterable[int] | None = None,
    ) -> list[Comparison]:
        """Train, with this run's seeds, device and scheduler. Call it inside a `record`."""
        if self.redraw:
            raise RuntimeError("a redraw does not train: call study.run inside a @study.record")
        for app in apps:
            if (
                isinstance(app, PaperApplication)
                and (entry := _describe(app)) not in self._settings
            ):
                self._settings.append(entry)
        return experiment.run(
            apps,
            methods,
            seeds=self.seeds if seeds is None else seeds,
            device=os.environ.get("RECONTL_DEVICE") or "cpu",
            scheduler=os.environ.get("RECONTL_SCHEDULER"),
        )

    def record(self, compute: Callable[[], pd.DataFrame], name: str = "") -> pd.DataFrame:
        """Decorates a function that returns a table, and gives that table in its place.

        A redraw reads the published table and does not call the function. A table whose name
        starts with `metrics` joins `metrics.csv`.
        """
        path = self.folder / f"{name or compute.__name__}.csv"
        if self.redraw:
            return pd.read_csv(path)
        text = compute().to_csv(index=False, float_format="%.7g")
        self._keep(path, text)
        return pd.read_csv(StringIO(text))  # so that a redraw sees the very same numbers

    def compare(
        self, app: Application, derive: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame
    ) -> Comparison:
        """The paper's three methods, recorded with their curves and the first seed's weights.

        `derive` may add rows to the metrics.
        """
        name = app.experiment
        weights = self.folder / f"weights-{name}.safetensors"
        if not self.redraw:
            (new,) = self.run([app])
            first = {k: v for k, v in new.weights.items() if k.split("/")[2] == "0"}
            self._keep(weights, safetensors.numpy.save(first))
        return Comparison(
            app,
            self.record(lambda: derive(new.metrics), f"metrics-{name}"),
            self.record(lambda: new.curves, f"curves-{name}"),
            safetensors.numpy.load(weights.read_bytes()),
        )

    def keep_weights(self, name: str, module: Callable[[], nn.Module]) -> None:
        """Record a module's weights. A redraw does not call for the module."""
        if not self.redraw:
            arrays = {key: value.numpy() for key, value in module().state_dict().items()}
            self._keep(self.folder / f"{name}.safetensors", safetensors.numpy.save(arrays))

    def _keep(self, path: Path, content: str | bytes) -> None:
        write(path, content)
        self._written.add(path)

    def finish(self) -> None:
        """Record how the results were made, and write `metrics.csv`."""
        if not self.redraw:
            run = {
                "notebook": self.notebook,
                "seeds": list(range(self.seeds)),
                "parameters": self.parameters.model_dump(
                    mode="json", exclude=self.parameters.hidden
                ),
                "changed": self.changes,
                **self._provenance,
                "applications": self._settings,
            }
            self._keep(self.folder / "run.json", json.dumps(run, indent=1) + "\n")
            for earlier in set(self.folder.glob("metrics*.csv")) - self._written:
                earlier.unlink()  # of another scenario, which must not join this run's table
        tables.save_overview(self.results, self.out / "figures", self.profile)
        if not (self.redraw or "RECONTL_OUT" in os.environ):
            print(f"Figures, tables and results are in {self.out}", file=sys.stderr)

    # The closing tables of the application chapters

    def results_table(
        self, metrics: pd.DataFrame, rows: Mapping[str, tuple[str, str, str]]
    ) -> None:
        """This run beside the published runs and the authors' checkpoints, where they compare."""
        columns = {} if self.redraw else {f"this run ({self.profile})": metrics}
        caption = "Test results: mean ± 95% interval over seeds."
        if not self.changes:
            known = records.all_metrics(records.published())
            columns |= {f"published {p} run": select(known, profile=p) for p in ("fast", "paper")}
            columns |= {"authors' checkpoints": tables.authors()}
            caption += """ The authors' checkpoints are one seed, on their own test set. The tuned
                rows choose the target rate and weight decay on validation data, in the claims
                notebook."""
        self.table("results", tables.side_by_side(columns, rows), caption)

    def verdict(self, metrics: pd.DataFrame, metric: str, what: str, unit: str) -> None:
        """One sentence on how reconstruction compares, paired by seed."""
        regular, conventional, ours = (
            by_seed(metrics, task="target", metric=metric, method=m) for m in PAPER_METHODS
        )
        self.say(
            f"In this run, seed by seed, reconstruction changes {what} by "
            f"{estimate(ours - conventional):+.2f} {unit} against conventional transfer, and by "
            f"{estimate(ours - regular):+.2f} {unit} against regular learning."
        )

    def sizes_table(self, app: Application) -> None:
        """The networks' sizes in training and at inference."""
        source, target = (app.new_network(stage, 0) for stage in STAGES)
        assert isinstance(target, Iterable)
        layers = list(target)
        head = layers[layers.index(target.get_submodule(app.layer_name)) + 1 :]
        sizes = [count_parameters(each) for each in (source, app.new_decoder(), target)]
        trained = sum(map(count_parameters, head))
        table = pd.DataFrame(
            [
                [sizes[0], sizes[2], sizes[0], sizes[2]],
                [sizes[0], trained, sizes[0], sizes[2]],
                [sizes[0] + sizes[1], trained, sizes[0], sizes[2]],
            ],
            pd.Index(PAPER_METHODS, name="method"),
            ["source, trained", "target, trained", "source, deployed", "target, deployed"],
        )
        caption = "Parameters. The decoder is dropped, so all methods deploy the same network."
        self.table("sizes", table.map("{:,}".format), caption)


def _parameters_in(notebook: str, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """What the latest parameters cell assigned, and the cell that papermill injects after it."""
    names: list[str] = []
    for cell in reversed(namespace["In"]):
        if cell.startswith("# Parameters"):
            names += assignments(cell)
            if not cell.startswith("# Parameters\n"):  # the notebook's own, not papermill's
                break
    else:
        names += written_in(notebook)  # nbval keeps no history of the cells
    if missing := [name for name in names if name not in namespace]:
        raise ValueError(f"{missing[0]} is not set: run the parameters cell first")
    return {name: namespace[name] for name in names}


def _describe(app: PaperApplication) -> dict[str, Any]:
    schedules = {f"{stage}_schedule": app.schedule(stage).model_dump() for stage in STAGES}
    return {"experiment": app.experiment} | app.model_dump(exclude={"gains", "images"}) | schedules
