"""The tables of the ranks' HDF5 traces, as pandas frames."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy
import pandas

from fabscope.program import Error

FORMAT_VERSION = 3

NAMES = (
    "phases",
    "operations",
    "transfers",
    "marks",
    "totals",
    "shares",
    "histograms",
    "connections",
    "queue_pairs",
    "devices",
    "clock",
    "counters",
    "counter_deltas",
)


def find_traces(folder: Path) -> dict[int, Path]:
    matches = [re.fullmatch(r"rank-(\d{5,})\.h5", path.name) for path in folder.iterdir()]
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches if match))


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        # A sealed trace never changes, and many cluster file systems have no locks.
        with h5py.File(path, "r", locking=False) as trace:
            version = trace.attrs.get("format_version", 0)
            if version > FORMAT_VERSION:
                raise Error(
                    f"{path} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade fabscope."
                )
            if version < 1:
                raise Error(f"{path} is not a fabscope trace.")
            yield trace
    except OSError as error:
        raise Error(f"cannot read {path}: {error}. Leave its rank out with `ranks`.") from error


def attributes(path: Path) -> dict[str, Any]:
    with _opened(path) as trace:
        return {
            name: value.item() if isinstance(value, numpy.generic) else value
            for name, value in trace.attrs.items()
        }


def _column(name: str, values: numpy.ndarray) -> Any:
    """Numbers are widened, so that sums cannot overflow, and what is unknown becomes <NA>."""
    if values.dtype.kind == "S":
        distinct, places = numpy.unique(values, return_inverse=True)
        texts = [text.decode("utf-8", "replace") or None for text in distinct]
        return pandas.array(texts, dtype="string").take(places)
    if values.dtype == numpy.uint64:
        return pandas.arrays.IntegerArray(values, values == numpy.iinfo(numpy.uint64).max)
    values = values.astype(numpy.int64)
    return pandas.arrays.IntegerArray(values, (values == -1) & (name != "offset_ns"))


def batches(
    path: Path, rank: int, table: str, columns: Sequence[str] | None, rows: int
) -> Iterator[pandas.DataFrame]:
    """One frame or more, even of a table that is empty or that an old trace lacks."""
    with _opened(path) as trace:
        datasets = dict(trace[table]) if table in trace else {}
        length = max((len(dataset) for dataset in datasets.values()), default=0)
        names = (
            list(datasets) if columns is None else [n for n in columns if n not in ("rank", "row")]
        )
        if datasets and (missing := [name for name in names if name not in datasets]):
            raise Error(f"{path} has no {table}/{missing[0]}. It has: {', '.join(datasets)}.")
        for first in range(0, max(length, 1), rows):
            end = min(first + rows, length)
            frame = {"rank": numpy.full(end - first, rank), "row": numpy.arange(first, end)}
            for name in names:
                frame[name] = _column(name, datasets[name][first:end]) if datasets else []
            yield pandas.DataFrame(frame)
