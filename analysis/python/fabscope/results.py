"""Runs, logs, suites and plans. No trace is read or analyzed until it is asked for."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Union

import pandas

from fabscope import program, tables
from fabscope.program import Error

_Path = Union[str, "os.PathLike[str]"]

# So that a healthy run's empty frame has the usual columns.
_FINDING_KEYS = (
    "cause", "rank", "lost_s", "summary", "evidence", "host", "device", "port", "peer", "direction",
    "phases", "observation_point", "next_check", "alternative", "line_rate_fraction", "mmr", "jfi",
    "start_unix_s", "end_unix_s", "link", "evidence_data", "alternatives", "ranks",
)  # fmt: skip


def _listed(ranks: Iterable[int] | int | None) -> Iterable[int] | None:
    return ranks if ranks is None or isinstance(ranks, Iterable) else [ranks]


class _Reported:
    """What `fabscope report` takes."""

    def __init__(self, path: _Path, **options: object) -> None:
        self.path = Path(path).expanduser().absolute()
        self._words = [str(self.path), *program.flags(options)]
        self._attempt = options.get("attempt")
        self._stretch = program.flags(
            {name: options.get(name) for name in ("last", "from", "from_", "until")}
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    @cached_property
    def _report(self) -> dict[str, Any]:
        return program.ask("report", *self._words)

    @property
    def verdict(self) -> str:
        """The report's headline."""
        return str(self._report["verdict"]["headline"])

    @property
    def charts(self) -> list[dict[str, Any]]:
        """The report's plots as plain data, which `fabscope.plots` draws."""
        return list(self._report["charts"])

    def report(self, out: _Path, describe: _Path | None = None) -> Path:
        """Writes the HTML report."""
        program.call("report", *self._words, *program.flags({"out": out, "describe": describe}))
        return Path(out)


class _Analyzed:
    """What the program gives as JSON for a run and for a plan alike."""

    _command: str
    _words: list[str]

    @cached_property
    def analysis(self) -> dict[str, Any]:
        """What `fabscope analyze --json` prints, or `fabscope plan --json`."""
        return program.ask(self._command, *self._words)

    def results(self, key: str) -> pandas.DataFrame:
        """A list or an object of `analysis`, with columns like `time_s.p99` for what is nested."""
        if key not in self.analysis:
            raise Error(f"the analysis has no {key!r}. It has: {', '.join(self.analysis)}.")
        return pandas.json_normalize(self.analysis[key] or [])

    @property
    def collectives(self) -> pandas.DataFrame:
        return self.results("collectives")


class Plan(_Analyzed):
    """What a healthy cluster should give."""

    _command = "plan"

    def __init__(self, workload: _Path, **options: object) -> None:
        self._words = [os.fspath(workload), *program.flags(options)]
        _ = self.analysis  # It raises now if it is refused.

    def __repr__(self) -> str:
        return f"Plan({' '.join(self._words)!r})"


class Run(_Reported, _Analyzed):
    """A run's folder, or an nccl-tests log, which has results and no tables.

    Each of the trace's tables is also an attribute, such as `run.transfers`, which is read whole
    at its first use and then kept. With `last`, `from_` or `until` it has only that stretch's rows.
    """

    _command = "analyze"

    @property
    def findings(self) -> pandas.DataFrame:
        found = self.results("findings")
        return found if len(found) else pandas.DataFrame(columns=_FINDING_KEYS)

    @cached_property
    def _traces(self) -> dict[int, Path]:
        if not self.path.is_dir():
            raise Error(f"{self.path} is a log, which has no traces. Use `collectives`.")
        newest = 1
        while (self.path / f"attempt-{newest + 1}").is_dir():
            newest += 1
        attempt = str(self._attempt or newest)
        folder = self.path if attempt == "1" else self.path / f"attempt-{attempt}"
        if not folder.is_dir() or any(folder.glob("spool/*")):
            _ = self.analysis  # It seals what a crash has left, or refuses the attempt.
        return tables.find_traces(folder)

    @property
    def ranks(self) -> list[int]:
        """Those that have a trace."""
        return list(self._traces)

    @cached_property
    def attributes(self) -> pandas.DataFrame:
        """Each trace's root attributes, a row for each rank."""
        return pandas.DataFrame([tables.attributes(path) for path in self._traces.values()])

    def batches(
        self,
        name: str,
        ranks: Iterable[int] | int | None = None,
        columns: Sequence[str] | None = None,
        rows: int = 1 << 20,
    ) -> Iterator[pandas.DataFrame]:
        """A table in frames of at most `rows`, for one that does not fit in memory."""
        if name not in tables.NAMES:
            raise Error(f"a trace has no table {name!r}. It has: {', '.join(tables.NAMES)}.")
        ranks = _listed(ranks)
        columns = [columns] if isinstance(columns, str) else columns
        first_run = None
        stretch = self.analysis["stretch"] if self._stretch else None
        unix_s = (stretch["start_unix_s"], stretch["end_unix_s"]) if stretch else None
        for rank in self._traces if ranks is None else ranks:
            if rank not in self._traces:
                raise Error(f"{self.path} has no trace of rank {rank}.")
            found = tables.attributes(self._traces[rank])
            first_run = first_run or found.get("run")
            if (found.get("rank"), found.get("run")) != (rank, first_run):
                raise Error(f"{self._traces[rank]} is of another rank or run. Keep runs apart.")
            yield from tables.batches(self._traces[rank], rank, name, columns, rows, unix_s)

    def table(
        self,
        name: str,
        ranks: Iterable[int] | int | None = None,
        columns: Sequence[str] | None = None,
    ) -> pandas.DataFrame:
        """Reads only those ranks and columns. `rank` and `row` say where each row is from."""
        frames = list(self.batches(name, ranks, columns))
        if not frames:
            raise Error(f"no rank of {self.path} is chosen, or none has been sealed.")
        filled = [frame for frame in frames if len(frame)]
        return pandas.concat(filled or frames[:1], ignore_index=True)

    def __getattr__(self, name: str) -> pandas.DataFrame:
        if name not in tables.NAMES:
            raise AttributeError(f"a Run has no attribute {name!r}")
        self.__dict__[name] = self.table(name)
        return self.__dict__[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *tables.NAMES})

    def export(self, format: str, out: _Path, ranks: Iterable[int] | int | None = None) -> Path:
        """Writes a file for "perfetto", or a new folder of "csv" files."""
        ranks = _listed(ranks)
        chosen = None if ranks is None else ",".join(map(str, ranks))
        flags = program.flags({"format": format, "out": out, "ranks": chosen})
        alone = [self._words[0], *program.flags({"attempt": self._attempt}), *self._stretch]
        program.call("export", *(self._words if format == "csv" else alone), *flags)
        return Path(out)


class Suite(_Reported):
    """The folder of `fabscope suite`."""

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Its suite.json."""
        path = self.path / "suite.json"
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise Error(f"cannot read {path}: {error}. Run the suite again.") from error

    @property
    def tests(self) -> list[str]:
        return [test["id"] for test in self.summary["tests"]]

    def results(self, test: str) -> pandas.DataFrame:
        """A row for each case, with its parameters, its runs, and columns like `jct_ratio.mean`."""
        if test not in self.tests:
            raise Error(f"the suite has no test {test!r}. It has: {', '.join(self.tests)}.")
        rows = self.summary["tests"][self.tests.index(test)]["rows"]
        return pandas.json_normalize(
            [
                {**row["parameters"], "status": row["status"], "runs": row["runs"]}
                | {key: value for key, value in row["metrics"].items() if value}
                for row in rows
            ]
        )

    def run(self, name: str) -> Run:
        """One of the `runs` that `results` names."""
        return Run(self.path / name)


def open(path: _Path, **options: object) -> Run | Suite:
    """Opens a run's folder, an nccl-tests log or a suite's folder.

    The options are those of `fabscope analyze`, such as `line_rate="400G"` or `last="10min"`.
    """
    whole = Path(path).expanduser()
    if (whole / "suite.json").is_file():
        return Suite(whole, **options)
    if whole.is_file() or (whole / "spool").is_dir() or any(whole.glob("rank-*.h5")):
        return Run(whole, **options)
    problem = "holds no trace (rank-NNNNN.h5)" if whole.exists() else "does not exist"
    raise Error(f"{path} {problem}. Give the --out folder of a run or a suite, or a log.")


def run(workload: _Path, out: _Path, **options: object) -> Run:
    """Does `fabscope run`, with options like `np=4, lab="1G"`, and opens the result."""
    program.call("run", os.fspath(workload), *program.flags({"out": out, **options}))
    return Run(out)


def plan(workload: _Path, **options: object) -> Plan:
    """Does `fabscope plan`, with options like `np=1024, line_rate="400G"`."""
    return Plan(workload, **options)
