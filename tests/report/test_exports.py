"""`fabscope export`, held to the traces as plain h5py reads them."""

from __future__ import annotations

import csv
import json
import shutil
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import h5py
from support import (
    FORMULA,
    MARKUP,
    STORED,
    InFolder,
    ask,
    fabscope,
    hostile_run,
    succeed,
    write_log,
)


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file, strict=True))


class Exports(InFolder):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.traces = hostile_run(cls.folder)

    def export(self, form: str, source: Path, *more: str) -> Path:
        out = self.folder / f"{self._testMethodName}-{source.parent.name}"
        succeed("export", source, "--format", form, "--out", out, *more)
        return out

    def test_csv_has_every_number_of_every_format(self) -> None:
        for run in (self.traces, *STORED.glob("*/run")):
            out = self.export("csv", run)
            with h5py.File(run / "rank-00001.h5") as trace:
                for table, columns in trace.items():
                    if table == "attribute_copy":
                        continue
                    rows = [row for row in rows_of(out / f"{table}.csv") if row["rank"] == "1"]
                    for name, column in columns.items():
                        if column.dtype.kind == "S":
                            continue
                        unknown = () if name == "offset_ns" else (-1, 2**64 - 1)
                        expected = [
                            "" if each in unknown else str(each) for each in column[:].tolist()
                        ]
                        self.assertEqual([row[name] for row in rows], expected, (run, table, name))

    def test_a_formula_stays_text(self) -> None:
        out = self.export("csv", self.traces)
        names = {MARKUP, "'" + FORMULA}
        self.assertEqual(
            {row["name"] for row in rows_of(out / "phases.csv")}, names | {"setup", "check"}
        )
        results = rows_of(out / "result-collectives.csv")
        self.assertEqual({row["phase"] for row in results}, names)
        self.assertEqual({row["backend"] for row in results}, {"host"})
        self.assertEqual(
            [float(row["time_s.p99"]) for row in results],
            [row["time_s"]["p99"] for row in ask("analyze", self.traces)["collectives"]],
        )

    def test_a_missing_trace_is_reported(self) -> None:
        run = shutil.copytree(self.traces, self.folder / "short" / "run")
        (run / "rank-00000.h5").unlink()
        result = fabscope("export", run, "--format=csv", "--out", run.parent / "tables")
        self.assertEqual(result.returncode, 1)
        self.assertIn("1 of the 2 ranks", result.stderr)

    def test_a_stale_first_rank_is_left_out_as_the_analysis_leaves_it_out(self) -> None:
        run = self.folder / "stale" / "run"
        on_loopback = ["--backend=host", "--transport=tcp"]
        succeed("run", "allreduce", "--np=3", "--size=1K", *on_loopback, "--out", run)
        shutil.copy(self.traces / "rank-00000.h5", run)
        result = fabscope("export", run, "--format=csv", "--out", run.parent / "tables")
        self.assertIn("rank-00000.h5 is of another run", result.stderr)
        rows = rows_of(run.parent / "tables" / "phases.csv")
        self.assertEqual({row["rank"] for row in rows}, {"1", "2"})
        self.assertNotIn(FORMULA, succeed("report", run, "--json"))

    def test_csv_takes_the_flags_of_the_analysis(self) -> None:
        out = self.folder / "slower"
        succeed("export", self.traces, "--format=csv", "--line-rate=1G", "--out", out)
        analysis = ask("analyze", self.traces, "--line-rate=1G")
        self.assertEqual(
            [float(row["line_rate_fraction"]) for row in rows_of(out / "result-collectives.csv")],
            [row["line_rate_fraction"] for row in analysis["collectives"]],
        )

    def test_quotes_separators_and_hidden_formulas(self) -> None:
        run = shutil.copytree(self.traces, self.folder / "edited" / "run")
        safe = {
            'a,"b"\nc': 'a,"b"\nc',
            " +1": " '+1",
            "\t@x": "\t'@x",
            "a;-b": "a;'-b",
            "a-b": "a-b",
        }
        with h5py.File(run / "rank-00000.h5", "r+") as trace:
            trace["phases/name"][: len(safe)] = [name.encode() for name in safe]
        names = [
            row["name"] for row in rows_of(self.export("csv", run, "--ranks=0") / "phases.csv")
        ]
        self.assertEqual(names[: len(safe)], list(safe.values()))

    def test_a_log_gives_its_results(self) -> None:
        out = self.export("csv", write_log(self.folder / "all_reduce.log", 20))
        rows = rows_of(out / "result-collectives.csv")
        self.assertEqual([round(float(row["busbw_gbytes_per_s"]), 2) for row in rows], [20, 20])

    def test_perfetto_has_each_transfer_on_a_track_where_none_cross(self) -> None:
        text = self.export("perfetto", self.traces, "--ranks=1").read_text()
        events = json.loads(text, parse_float=Decimal)["traceEvents"]
        slices = [event for event in events if event["ph"] == "X"]
        self.assertLessEqual(
            {MARKUP, FORMULA, "allreduce", "compute"}, {each["name"] for each in slices}
        )
        self.assertEqual({event["pid"] for event in events}, {2})
        with h5py.File(self.traces / "rank-00001.h5") as trace:
            columns = [
                trace["transfers"][name][:].tolist()
                for name in ("posted_ns", "completed_ns", "bytes")
            ]
        self.assertCountEqual(
            [
                (each["ts"] * 1000, (each["ts"] + each["dur"]) * 1000, each["args"]["bytes"])
                for each in slices
                if each["name"] in ("send", "receive")
            ],
            list(zip(*columns)),
        )
        ends = defaultdict(int)
        for each in slices:
            self.assertGreaterEqual(each["ts"], ends[each["tid"]])
            ends[each["tid"]] = each["ts"] + each["dur"]

    def test_a_damaged_trace_is_named_and_left_out(self) -> None:
        run = shutil.copytree(self.traces, self.folder / "damaged")
        (run / "rank-00000.h5").write_bytes(b"no HDF5")
        result = fabscope("export", run, "--format=perfetto", "--out", self.folder / "rest.json")
        self.assertEqual(result.returncode, 1)
        self.assertIn("rank-00000.h5", result.stderr)
        self.assertTrue(json.loads((self.folder / "rest.json").read_text())["traceEvents"])

    def test_bad_input_is_refused(self) -> None:
        start = ["export", self.traces, "--format"]
        self.assert_refused([*start, "csv", "--out", self.traces], "Give --out a new folder")
        self.assert_refused(
            [*start, "perfetto", "--out", self.traces / "rank-00000.h5"], "another name"
        )
        self.assert_refused([*start, "xml", "--out", self.folder / "x"], "perfetto")
        self.assert_refused(
            [*start, "csv", "--out", self.folder / "x", "--ranks=5"], "no trace of rank 5"
        )
        self.assertFalse((self.folder / "x").exists())
