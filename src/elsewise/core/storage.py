"""Saved results: one zip of JSON and arrays. Nothing in it is executed, and only catalogued classes load."""

import dataclasses
import io
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd

from elsewise.core.catalogue import import_home
from elsewise.core.errors import ElsewiseError, StorageError

FORMAT_VERSION = 1
MOST_UNPACKED_BYTES = 8 * 2**30
MOST_MANIFEST_BYTES = 2**28
Value = TypeVar("Value")
FilePath = str | os.PathLike[str]


class Stored:
    """Base of the frozen dataclasses that may appear in a saved file.

    Class and field names are part of the file format. A class that holds indices for a compiled kernel checks their
    bounds in ``__post_init__``, which also runs on loading.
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
    target = Path(path).expanduser()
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
        archive.writestr("manifest.json", json.dumps(manifest))


def load(path: FilePath) -> Any:
    """Open a fit or a study that was written by its ``save``."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > MOST_UNPACKED_BYTES or archive.getinfo("manifest.json").file_size > MOST_MANIFEST_BYTES:
                raise StorageError(f"{str(path)!r} unpacks to more than the limit of 8 GiB, or 256 MiB of JSON.")
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] != FORMAT_VERSION:
                raise StorageError(
                    f"{str(path)!r} has format version {manifest['format']!r}, and this elsewise reads version "
                    f"{FORMAT_VERSION}. Upgrade elsewise."
                )
            for name in manifest["methods"]:
                import_home(name)
            result = _decode(manifest["content"], archive)
            if not isinstance(result, Stored):
                raise TypeError("it holds no result")
            return result
    except (StorageError, ImportError):
        raise
    except FileNotFoundError as error:
        raise StorageError(f"There is no file at {str(path)!r}. Check the path.") from error
    except Exception as error:  # Damage can surface as almost any exception.
        cause = error if isinstance(error, ElsewiseError) else f"{type(error).__name__}: {error}"
        raise StorageError(
            f"{str(path)!r} is damaged or was not saved by elsewise ({cause}). Save it again."
        ) from error


class _Writer:
    def __init__(self, archive: zipfile.ZipFile, rows: bool) -> None:
        self.archive, self.rows = archive, rows
        self.methods: set[str] = set()
        # Holding the object keeps its id from being reused.
        self.members: dict[int, tuple[str, Any]] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, Deferred):
            return self.encode(value.get())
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
            return {
                "class": type(value).__name__,
                "fields": {f.name: self.encode(getattr(value, f.name)) for f in fields},
            }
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


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    match node:
        case list():
            return [_decode(item, archive) for item in node]
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": pairs}:
            return dict(_decode(pairs, archive))
        case {"labels": items}:
            return np.array(_decode(items, archive), dtype=object)
        case {"array": name}:
            return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
        case {"frame": name}:
            return pd.read_parquet(io.BytesIO(archive.read(name)))
        case {"index": list(items), "name": name}:
            return pd.Index(_decode(items, archive), name=_decode(name, archive), dtype=object, tupleize_cols=False)
        case {"index": frame}:
            return _decode(frame, archive).index
        case {"class": name, "fields": fields}:
            return Stored.registry[name](**{key: _decode(item, archive) for key, item in fields.items()})
        case dict():
            raise ValueError("unknown entry")
    return node
