"""Digests of a run's settings, data and code, which decide whether a kept run may be reused.

Code is read from the live modules, not from their files, so a function or constant that a
notebook cell has replaced changes the digest. Comments and docstrings do not.
"""

import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

import recontl

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(np.__file__).parent.parent),
    "<frozen",
)
# These move results about, and compute none.
_PLUMBING = {f"recontl.{name}" for name in ("files", "fingerprint", "jobs", "store", "workers")}


class Fingerprint:
    """Describes values, and notes the package's modules that they lead to."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.foreign = False  #: Whether it met anything that the package does not define.

    def of(self, value: object) -> str:
        return sha256(repr(self._describe(value)).encode()).hexdigest()

    def _describe(self, value: Any) -> object:
        if isinstance(value, bool | int | float | complex | str | bytes | None) or value is ...:
            return value
        if isinstance(value, np.ndarray):
            return (
                value.dtype.str,
                value.shape,
                sha256(np.ascontiguousarray(value).data).hexdigest(),
            )
        if isinstance(value, dict):
            return [(key, self._describe(item)) for key, item in value.items()]
        if isinstance(value, tuple | list):
            return [self._describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self._describe(value.co_consts)
        if isinstance(value, type | FunctionType) and self._is_ours(value.__module__):
            return value.__module__, value.__qualname__
        if isinstance(value, BaseModel):
            return self._describe((type(value), dict(value)))
        if is_dataclass(value) and not isinstance(value, type):
            return self._describe([type(value), *(getattr(value, f.name) for f in fields(value))])
        self.foreign = True
        return id(value)

    def _is_ours(self, module: str) -> bool:
        ours = module.startswith("recontl.")
        if ours and module not in _PLUMBING:
            self.modules.add(module)
        return ours

    def of_code(self, modules: Iterable[str]) -> str:
        """A digest of these modules, and of every module of the package that they use."""
        self.modules |= set(modules)
        digests: dict[str, str] = {}
        while unread := self.modules - digests.keys():
            module = sys.modules[unread.pop()]
            digests[module.__name__] = self.of(list(self._members(module, module.__name__)))
        return self.of(sorted(digests.items()))

    def _members(self, owner: object, home: str) -> Iterator[object]:
        """What a module or class defines or imports, as values that `_describe` takes."""
        for name, value in list(vars(owner).items()):
            if isinstance(value, property | classmethod | staticmethod):
                value = value.fget if isinstance(value, property) else value.__func__
            if isinstance(value, ModuleType):
                self._is_ours(value.__name__)
                if value.__name__ == "torch.nn.functional":  # whose losses a cell may replace
                    yield [
                        list(self._function(f, False))
                        for k, f in vars(value).items()
                        if k.endswith(("_loss", "entropy", "_logits"))
                    ]
            elif isinstance(value, type):
                if self._is_ours(value.__module__) and value.__module__ == home:
                    yield name, list(self._members(value, home))
                else:
                    file = getattr(sys.modules.get(value.__module__), "__file__", None)
                    self._note_origin(
                        file or ("<cell>" if value.__module__ == "__main__" else None)
                    )
                    yield name, value.__module__, value.__qualname__
            elif callable(value) and type(value).__module__ not in (
                "typing",
                "types",
                "collections.abc",
            ):
                yield name, list(self._function(value, name.startswith("__")))
            elif not name.startswith(("__", "_abc", "_field", "model_")):
                probe = Fingerprint()
                digest = probe.of(value)
                self.modules |= probe.modules
                if not probe.foreign:
                    yield name, digest
                elif isinstance(value, dict | list | tuple):
                    self.foreign = True

    def _function(self, function: Any, special: bool) -> Iterator[object]:
        """A function's code, and the code of whatever it wraps."""
        while function is not None:
            code = getattr(function, "__code__", None)
            if code and code.co_filename in recontl._SOURCE:
                self._is_ours(function.__module__)
                constants = [c for c in code.co_consts if c is not function.__doc__ or c is None]
                yield code.co_code, code.co_names, constants
                yield function.__defaults__, function.__kwdefaults__
            elif not hasattr(function, "__qualname__"):
                self.foreign = True  # a partial or a callable object
            elif not (code and special and code.co_filename == "<string>"):  # made by @dataclass
                self._note_origin(code and code.co_filename)
                yield function.__qualname__
            function = getattr(function, "__wrapped__", None)

    def _note_origin(self, file: str | None) -> None:
        if file and file not in recontl._SOURCE and not file.startswith(_LIBRARIES):
            self.foreign = True

    def check_unedited(self) -> None:
        """Refuse to compute with code that has been edited since it was imported."""
        for name in sorted(self.modules):
            path = Path(str(sys.modules[name].__file__))
            if path.read_bytes() != recontl._SOURCE.get(str(path)):
                raise RuntimeError(
                    f"{name} was edited after it was imported: restart the kernel to use the edit"
                )
