"""Saved results: one zip of JSON and arrays. Nothing in it is executed, and only catalogued classes load."""

import dataclasses
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd

from elsewise.core.archive import MANIFEST, SEAL, Members, seal
from elsewise.core.catalogue import import_home
from elsewise.core.errors import ElsewiseError, StorageError
from elsewise.core.field_types import require_declared_types
from elsewise.core.terminal import Printable

FORMAT_VERSION = 1
MOST_NESTING = 200
Value = TypeVar("Value")
FilePath = str | os.PathLike[str]


class Stored(Printable):
    """Base of the frozen dataclasses that may appear in a saved file.

    Class and field names are part of the file format, and a field must hold what its annotation says. A class that
    holds indices for a compiled kernel checks their bounds in ``__post_init__``, which also runs on loading.
    """

    registry: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("elsewise."):
            if Stored.registry.get(cls.__name__, cls).__module__ != cls.__module__:
                raise TypeError(f"Two stored classes are called {cls.__name__}.")
            Stored.registry[cls.__name__] = cls

    def catalogue_name(self) -> str | None:
        """The catalogue entry whose module must be imported before this object can load."""
        return None

    def loaded(self) -> Self:
        """The object to use in place of one that was read from a file: for checks too slow to make at every fit."""
        return self


def as_path(path: FilePath) -> Path:
    """With ``~`` expanded. ``Path.expanduser`` would raise on a name such as ``~draft.csv``."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def per_row() -> Any:
    """A dataclass field that is saved only with ``rows=True``, and is None after a load without."""
    return dataclasses.field(default=None, repr=False, metadata={"per_row": True})


def require_rows(value: Value | None, what: str) -> Value:
    if value is None:
        raise StorageError(f"{what} needs per-row results, and this result has none. A file needs rows=True for them.")
    return value


class Deferred(Generic[Value]):
    """A costly value that is worked out on first use, or on saving. ``compute`` must pickle."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute: Callable[[], Value] | None = compute

    def get(self) -> Value:
        if self._compute is not None:
            self._value, self._compute = self._compute(), None
        return self._value


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """A hidden scratch path, for a file or a folder, that replaces ``path`` once it has been written whole."""
    target = as_path(path)
    scratch = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
    try:
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise StorageError(
            f"Could not write {str(target)!r}: {error.strerror or error}. Choose a folder that you can write to."
        ) from error
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch, ignore_errors=True)
        elif scratch.exists():
            scratch.unlink()


def save(result: Stored, path: FilePath, *, rows: bool = False) -> None:
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        writer = _Writer(archive, rows)
        content = writer.encode(result)
        manifest = {"format": FORMAT_VERSION, "methods": sorted(writer.methods), "content": content}
        archive.writestr(MANIFEST, json.dumps(manifest))
        archive.writestr(SEAL, seal(archive))


def load(path: FilePath) -> Any:
    """Open a fit or a study that was written by its ``save``."""
    try:
        with zipfile.ZipFile(as_path(path)) as archive:
            members = Members(archive)
            manifest = members.manifest()
            if manifest["format"] != FORMAT_VERSION:
                raise StorageError(
                    f"{str(path)!r} has format version {manifest['format']!r}, and this elsewise reads version "
                    f"{FORMAT_VERSION}. Upgrade elsewise."
                )
            members.require_seal()
            for name in manifest["methods"]:
                import_home(name)
            result = _decode(manifest["content"], members)
            if not isinstance(result, Stored):
                raise TypeError("it holds no result")
            return result
    except (StorageError, ImportError):
        raise
    except FileNotFoundError as error:
        raise StorageError(f"There is no file at {str(path)!r}. Check the path.") from error
    except (IsADirectoryError, PermissionError) as error:
        raise StorageError(f"Could not open {str(path)!r}: {error.strerror}. Name a file that you can read.") from error
    except Exception as error:  # Damage can surface as almost any exception.
        cause = f"{error}" if isinstance(error, ElsewiseError) else f"{type(error).__name__}: {error}"
        raise StorageError(
            f"{str(path)!r} is damaged or was not saved by elsewise ({cause[:300]}). Save it again."
        ) from error


class _Writer:
    def __init__(self, archive: zipfile.ZipFile, rows: bool) -> None:
        self.archive, self.rows = archive, rows
        self.methods: set[str] = set()
        # Holding the object keeps its id from being reused.
        self.members: dict[int, tuple[str, Any]] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [self.encode(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return {"labels": self.encode(value.tolist())}
            return {"array": self._member(value, ".npy", lambda file: np.save(file, value, allow_pickle=False))}
        if isinstance(value, pd.DataFrame):
            return {"frame": self._member(value, ".parquet", lambda file: file.write(value.to_parquet()))}
        if isinstance(value, pd.Index):
            if value.dtype == object and value.nlevels == 1:
                return {"index": self.encode(value.tolist()), "name": self.encode(value.name)}
            return {"index": self.encode(pd.DataFrame({"_": np.zeros(len(value), bool)}, index=value))}
        if isinstance(value, Stored) and dataclasses.is_dataclass(value) and type(value) in Stored.registry.values():
            self.methods.update(filter(None, [value.catalogue_name()]))
            fields = [f for f in dataclasses.fields(value) if f.init and (self.rows or "per_row" not in f.metadata)]
            values = {f.name: _settled(getattr(value, f.name)) for f in fields}
            content = {name: self.encode(item) for name, item in values.items()}
            # A file that could not be opened must never be written.
            require_declared_types(type(value), values)
            return {"class": type(value).__name__, "fields": content}
        raise StorageError(
            f"Cannot save a {type(value).__name__}: a saved file holds no code, so it cannot hold your own learner or "
            "function. Use the default models, or keep this result with pickle or joblib."
        )

    def _member(self, value: Any, suffix: str, write: Callable[[Any], Any]) -> str:
        if id(value) not in self.members:
            self.members[id(value)] = (f"{len(self.members)}{suffix}", value)
            with self.archive.open(self.members[id(value)][0], "w", force_zip64=True) as file:
                write(file)
        return self.members[id(value)][0]


def _settled(value: Any) -> Any:
    return value.get() if isinstance(value, Deferred) else value


def _decode(node: Any, members: Members, depth: int = 0) -> Any:
    if depth > MOST_NESTING:
        raise ValueError(f"it nests more than {MOST_NESTING} deep")
    decode = partial(_decode, members=members, depth=depth + 1)
    match node:
        case list():
            return list(map(decode, node))
        case {"tuple": list(items)}:
            return tuple(map(decode, items))
        case {"dict": list(pairs)}:
            return dict(map(decode, pairs))
        case {"labels": list(items)}:
            return np.array(decode(items), dtype=object)
        case {"array": name}:
            return members.get("array", name)
        case {"frame": name}:
            return members.get("frame", name)
        case {"index": list(items), "name": name}:
            return pd.Index(decode(items), name=decode(name), dtype=object, tupleize_cols=False)
        case {"index": {"frame": name}}:
            return members.get("frame", name).index
        case {"class": name, "fields": fields}:
            kind, values = Stored.registry[name], {key: decode(item) for key, item in fields.items()}
            require_declared_types(kind, values)
            return kind(**values).loaded()
        case dict():
            raise ValueError("unknown entry")
    return node
