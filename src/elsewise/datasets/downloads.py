"""Find a public data set's original file in the cache folder, or download it there, checked against its SHA-256."""

import csv
import os
from importlib.resources import files
from pathlib import Path

import pooch

from elsewise.core.errors import DataError
from elsewise.core.storage import FilePath

HOST = "https://raw.githubusercontent.com"


def sources(dataset: str) -> list[dict[str, str]]:
    lines = files("elsewise.datasets").joinpath("sources.csv").read_text().splitlines()
    return [source for source in csv.DictReader(lines) if source["dataset"] == dataset]


def fetch(dataset: str, part: int, cache: FilePath | None) -> Path:
    """The path of the data set's file number ``part``, which lies at ``cache/dataset/its own name``."""
    source = sources(dataset)[part]
    folder = Path(cache or os.environ.get("ELSEWISE_DATA") or pooch.os_cache("elsewise")).expanduser()
    path, url = (
        folder / dataset / Path(source["path"]).name,
        f"{HOST}/{source['repository']}/{source['commit']}/{source['path']}",
    )
    if not path.exists():
        try:
            pooch.retrieve(url, f"sha256:{source['sha256']}", path.name, path.parent)
        except (OSError, ValueError) as error:
            raise DataError(
                f"Could not download {dataset} ({type(error).__name__}). Connect to the internet, or fetch {url} "
                f"yourself and save it as {path}."
            ) from error
    # Pooch would replace a file that fails its check, and this one may be the user's own.
    if pooch.file_hash(path) != source["sha256"]:
        raise DataError(
            f"{path} is not the published file: its checksum differs. Move it away, or replace it from {url}."
        )
    return path
