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

FORMAT_VERSION = 4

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
    "operation_windows",
    "connection_windows",
    "counter_windows",
    "call_counts",
    "detail",
)

# A row's first and last time.
_TIMES = {
    "phases": ("start_ns", "end_ns"),
    "operations": ("enqueued_ns", "end_ns"),
    "transfers": ("ready_ns", "completed_ns"),
    "marks": ("time_ns", "time_ns"),
    "totals": ("first_posted_ns", "last_completed_ns"),
    "shares": ("completed_ns", "completed_ns"),
    "counters": ("time_ns", "time_ns"),
    **{name: ("start_unix_ns", "end_unix_ns") for name in NAMES if name.endswith("_windows")},
}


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


def _within(trace: h5py.File, table: str, rows: slice, unix_s: tuple[float, float]) -> Any:
    """Which of those rows have some of their time in the stretch, or have no time."""
    first, last = (trace[table][name][rows] for name in _TIMES[table])
    if table == "operations":
        started = trace[table]["start_ns"][rows]
        first = numpy.where(started == -1, first, started)
    zero_ns = 0
    if not table.endswith("_windows"):
        offsets = trace["clock/offset_ns"] if "clock" in trace else []
        zero_ns = trace.attrs.get("clock_zero_unix_ns", 0) - (offsets[0] if len(offsets) else 0)
    start_ns, end_ns = (time * 1e9 - zero_ns for time in unix_s)
    is_open = (last == -1) & (table == "phases")
    return (first == -1) | ((first < end_ns) & ((numpy.maximum(first, last) > start_ns) | is_open))


def batches(
    path: Path,
    rank: int,
    table: str,
    columns: Sequence[str] | None,
    rows: int,
    unix_s: tuple[float, float] | None = None,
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
            numbers = numpy.arange(first, min(first + rows, length))
            if unix_s and length and table in _TIMES:
                numbers = numbers[_within(trace, table, slice(first, first + rows), unix_s)]
            low, high = (numbers[0], numbers[-1] + 1) if len(numbers) else (0, 0)
            frame = {"rank": numpy.full(len(numbers), rank), "row": numbers}
            for name in names:
                values = datasets[name][low:high][numbers - low] if datasets else None
                frame[name] = [] if values is None else _column(name, values)
            yield pandas.DataFrame(frame)
