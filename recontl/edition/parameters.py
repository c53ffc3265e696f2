"""The parameters of each notebook, and the checks that guard every way of running it."""

import ast
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    DirectoryPath,
    Field,
    FilePath,
    ValidationError,
    model_validator,
)

from recontl import settings
from recontl.files import HOME
from recontl.settings import Count, NonNegative, Profile, Settings, Whole

DEFAULT_SEEDS = {"smoke": 2, "fast": 5, "paper": 3}
D2D_LAYOUTS: dict[str, dict[str, Any]] = {
    "A": {},
    "B": {"links": 15, "side_m": 250.0, "min_link_m": 10.0, "max_link_m": 35.0},
}
FASHION = {"digits": (0, 5, 7), "source_digit": 0, "target_digit": 5, "alpha": 3.0}


class Parameters(Settings):
    #: Inherited settings that a notebook sets itself.
    hidden: ClassVar = {"source_schedule", "target_schedule", "budget", "target_objective"}

    profile: Profile = "fast"
    seeds: Annotated[Count, Field(le=1000)]

    @classmethod
    def presets(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults that follow from other parameters."""
        return {}

    @classmethod
    def names(cls) -> list[str]:
        return sorted(cls.model_fields.keys() - cls.hidden)

    def changes(self) -> set[str]:
        """The parameters that differ from the published runs', apart from the seeds."""
        fields = type(self).model_fields
        return {k for k, value in self if value != fields[k].default} - {"profile", "seeds"}


class Short(Parameters):
    """A notebook that is not in the paper, and so has no `paper` schedule."""

    profile: Literal["smoke", "fast"] = "fast"


class Method(Short):
    alpha: NonNegative = 3.0
    target_size: Annotated[Count, Field(le=10_000)] = 40


class YourTask(Short):
    alpha: NonNegative = 3.0
    feature_layer: str = "block2"
    target_size: Annotated[Whole, Field(ge=5, le=10_000)] = 100


class Claims(Short):
    sweep_seeds: Count = 3


class Mnist(Parameters, settings.MnistSettings):
    budgets: Literal["A", "B", "AB"] = "AB"
    data_folder: DirectoryPath | None = None

    @classmethod
    def presets(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return FASHION if given.get("dataset") == "fashion" else {}


class D2D(Parameters, settings.D2DSettings, settings.D2DScenario):
    layout: Literal["A", "B"] = "A"
    gains_file: FilePath | None = None
    gains_key: Annotated[str, BeforeValidator(str)] | None = None
    gains_unit: Literal["power", "db", "amplitude"] = "power"
    gains_layouts: Literal["first", "last"] | None = None
    gains_transmitter_first: bool = False

    @classmethod
    def presets(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return D2D_LAYOUTS.get(str(given.get("layout")), {})

    @model_validator(mode="after")
    def _channels_are_described(self) -> Self:
        settings.check_dense(self.links)
        if self.gains_file:
            radio = {"power_dbm", "noise_dbm_per_hz", "bandwidth_hz"}
            if missing := sorted(radio - self.model_fields_set):
                raise ValueError(f"gains_file needs your own {', '.join(missing)} too")
            unused = self.changes() & (settings.D2DScenario.model_fields.keys() - radio)
            if unused:
                raise ValueError(f"{', '.join(sorted(unused))} cannot change the gains of a file")
        elif unused := {name for name in self.changes() if name.startswith("gains_")}:
            raise ValueError(f"{', '.join(sorted(unused))} needs a gains_file")
        return self


class Miso(Parameters, settings.MisoSettings, settings.MisoScenario):
    pass


#: In reading order.
NOTEBOOKS: dict[str, type[Parameters]] = {
    "method": Method,
    "mnist": Mnist,
    "d2d": D2D,
    "miso": Miso,
    "claims": Claims,
    "beyond": Short,
    "your_task": YourTask,
}


def notebook_path(name: str, home: Path = HOME) -> Path:
    return home / "notebooks" / f"{list(NOTEBOOKS).index(name) + 1}-{name}.ipynb"


def check(notebook: str, values: Mapping[str, Any]) -> Parameters:
    """The notebook's parameters, or a one-line error. None stands for the default."""
    model = NOTEBOOKS[notebook]
    for name in values.keys() - set(model.names()):
        raise ValueError(f"{notebook} has no parameter {name!r}; it has {', '.join(model.names())}")
    given = {name: value for name, value in values.items() if value is not None}
    seeds = DEFAULT_SEEDS.get(str(given.get("profile", "fast")), 1)
    try:
        return model.model_validate({"seeds": seeds} | model.presets(given) | given)
    except ValidationError as error:
        first = error.errors()[0]
        culprit = f"{first['loc'][0]} = {first['input']!r}: " if first["loc"] else ""
        reason = first["msg"].removeprefix("Value error, ")
        raise ValueError(f"{notebook}: {culprit}{reason}") from None


def assignments(source: str) -> dict[str, ast.expr]:
    """The names that a cell assigns, with their expressions."""
    statements = [each for each in ast.parse(source).body if isinstance(each, ast.Assign)]
    return {ast.unparse(target): each.value for each in statements for target in each.targets}


def written_in(notebook: str) -> dict[str, Any]:
    """The values in the notebook's own parameters cell, which a reader may have edited."""
    for cell in json.loads(notebook_path(notebook).read_bytes())["cells"]:
        if "parameters" in cell["metadata"].get("tags", []):
            try:
                found = assignments("".join(cell["source"]))
                return {name: ast.literal_eval(value) for name, value in found.items()}
            except (SyntaxError, ValueError):
                raise ValueError(
                    f"{notebook}: its parameters cell must hold plain values"
                ) from None
    raise ValueError(f"{notebook} has no cell with the tag `parameters`")
