"""The zip behind a saved file: its seal, and reading its members within limits."""

import hashlib
import io
import json
import math
import zipfile
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.errors import StorageError

MANIFEST, SEAL = "manifest.json", "seal.txt"
MOST_UNPACKED_BYTES = 8 * 2**30
MOST_MANIFEST_BYTES = 2**28


def seal(archive: zipfile.ZipFile) -> str:
    """A digest of the members' names, sizes and checksums. It shows that a file was edited, and not who wrote it."""
    members = sorted((each.filename, each.file_size, each.CRC) for each in archive.infolist() if each.filename != SEAL)
    return hashlib.sha256(json.dumps(members).encode()).hexdigest()


class Members:
    """Each is read once, however often the manifest names it, and only after the size that it claims is checked."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive, self.unpacked = archive, 0
        self.known: dict[tuple[str, str], Any] = {}
        self._count(sum(member.file_size for member in archive.infolist()))

    def manifest(self) -> Any:
        if self.archive.getinfo(MANIFEST).file_size > MOST_MANIFEST_BYTES:
            raise StorageError(f"{self.archive.filename!r} holds more than the limit of 256 MiB of JSON.")
        return json.loads(self._read(MANIFEST))

    def require_seal(self) -> None:
        if self._read(SEAL) != seal(self.archive).encode():
            raise ValueError("it was changed after it was saved")

    def get(self, kind: str, name: str) -> Any:
        """An "array" or a "frame"."""
        if (kind, name) not in self.known:
            self.known[kind, name] = self._array(name) if kind == "array" else self._frame(name)
        return self.known[kind, name]

    def _array(self, name: str) -> Array:
        content, npy = self._read(name), np.lib.format
        file = io.BytesIO(content)
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.kind not in "biufMmU" or math.prod(shape) * dtype.itemsize != len(content) - file.tell():
            raise ValueError(f"{name} does not hold the plain array that its header describes")
        if len(content) == file.tell():
            # An array without cells takes no bytes, however long it claims to be.
            self._count(8 * math.prod(filter(None, shape)))
        return np.load(io.BytesIO(content), allow_pickle=False)

    def _frame(self, name: str) -> pd.DataFrame:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(io.BytesIO(self._read(name))) as file:
            footer = file.metadata
            for group in map(footer.row_group, range(footer.num_row_groups)):
                for column in map(group.column, range(group.num_columns)):
                    cells = max(column.num_values, group.num_rows)
                    self._count(8 * cells + max(column.total_uncompressed_size, 0))
            self._count(8 * max(footer.num_rows, 0))
            return file.read(use_threads=False).to_pandas(use_threads=False)

    def _read(self, name: str) -> bytes:
        member = self.archive.getinfo(name)
        # Python unpacks a block of bzip2 or LZMA whole, whatever size the member claims.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is not packed by deflate")
        with self.archive.open(member) as file:
            return file.read(member.file_size)

    def _count(self, n_bytes: int) -> None:
        self.unpacked += abs(n_bytes)
        if self.unpacked > MOST_UNPACKED_BYTES:
            raise StorageError(f"{self.archive.filename!r} unpacks to more than the limit of 8 GiB.")
