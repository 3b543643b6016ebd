"""`import fabscope`."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import sys
from unittest import mock

import h5py
import pandas
from made_up_suite import write_suite
from support import STORED, InFolder, ask, hostile_run, write_log

import fabscope
from fabscope import program


class Package(InFolder):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.traces = hostile_run(cls.folder)

    def test_marks_import_nothing_heavy(self) -> None:
        code = "import fabscope, sys; print({'h5py', 'numpy', 'subprocess'} & set(sys.modules))"
        self.assertEqual(
            subprocess.check_output([sys.executable, "-c", code], text=True), "set()\n"
        )

    def test_tables_need_no_program_and_are_read_when_asked_for(self) -> None:
        with mock.patch.dict(os.environ, FABSCOPE_PROGRAM="/absent"):
            with mock.patch("h5py.File", side_effect=AssertionError):
                run = fabscope.open(self.traces)
            phases = run.phases[run.phases.warmup == 0][["rank", "row"]]
            sent = run.transfers[run.transfers.direction == 0]
            measured = sent.merge(phases, left_on=["rank", "phase"], right_on=["rank", "row"])
            # On two ranks each sends the whole size, in 2 phases of 3 iterations.
            self.assertEqual(measured.groupby("rank").bytes.sum().tolist(), [6 * 65536] * 2)
            self.assertTrue(run.transfers.nic_completed_ns.isna().all())
            with self.assertRaisesRegex(fabscope.Error, "FABSCOPE_PROGRAM"):
                _ = run.analysis

    def test_a_long_run_is_read_by_time_range(self) -> None:
        folder = STORED / "format-4" / "run"
        whole = fabscope.open(folder)
        self.assertEqual(whole.operation_windows.groupby("rank").calls.sum().tolist(), [60_000] * 2)
        part = fabscope.open(folder, from_="2.5s", until="4.5s")
        # The windows that touch those two seconds, of the 35 that it lasted.
        for calls in part.operation_windows.groupby("rank").calls.sum():
            self.assertTrue(4000 <= calls <= 12_000, calls)
        self.assertEqual(len(part.operations), 0)
        end_s = whole.analysis["stretch"]["examined"]["start_unix_s"] + 0.1
        newest = fabscope.open(folder, from_=end_s - 0.05, until=end_s).operations
        # A call every 500 us.
        self.assertAlmostEqual(len(newest) / 2, 100, delta=3)
        rows = whole.operations.set_index(["rank", "row"])
        self.assertEqual(
            rows.loc[zip(newest["rank"], newest.row)].sequence.tolist(), newest.sequence.tolist()
        )

    def test_every_stored_format_opens(self) -> None:
        for folder in STORED.glob("*/run"):
            run = fabscope.open(folder)
            for name in fabscope.tables.NAMES:
                self.assertIn("rank", run.table(name))
            with h5py.File(folder / "rank-00001.h5") as trace:
                self.assertLessEqual(set(trace), {*fabscope.tables.NAMES, "attribute_copy"})
                sizes = trace["transfers/bytes"][:].tolist()
                kinds = trace["operations/kind"].asstr()[:].tolist()
            self.assertEqual(run.table("operations", ranks=[1]).kind.tolist(), kinds)
            batches = list(run.batches("transfers", ranks=[1], columns=["bytes"], rows=5))
            self.assertEqual(max(map(len, batches)), 5)
            self.assertEqual(pandas.concat(batches).bytes.tolist(), sizes)
            self.assertEqual(run.attributes["rank"].tolist(), [0, 1])

    def test_a_crashed_run_is_sealed_first(self) -> None:
        folder = shutil.copytree(STORED / "format-1" / "unsealed", self.folder / "crashed")
        self.assertGreater(len(fabscope.open(folder).transfers), 0)

    def test_results_are_the_programs(self) -> None:
        run = fabscope.open(self.traces, line_rate="1G")
        analysis = ask("analyze", self.traces, "--line-rate=1G")
        self.assertEqual(run.analysis, analysis)
        self.assertEqual(run.results("job").jct_ratio[0], analysis["job"]["jct_ratio"])
        log = fabscope.open(write_log(self.folder / "all_reduce.log", 20))
        self.assertEqual(log.collectives.busbw_gbytes_per_s.round(2).tolist(), [20, 20])

    def test_no_findings_and_a_single_choice_still_give_frames(self) -> None:
        run = fabscope.open(STORED / "format-2" / "run")
        self.assertEqual(run.findings[["cause", "rank", "lost_s"]].shape, (0, 3))
        self.assertEqual(set(run.table("transfers", ranks=1, columns="bytes")["rank"]), {1})

    def test_plots_draw_the_programs_charts(self) -> None:
        run = fabscope.open(self.traces)
        *curves, line_rate, _ = fabscope.plots.busbw(run).axes[0].lines
        self.assertEqual(
            [curve.get_ydata()[0] for curve in curves], run.collectives.busbw_gbytes_per_s.tolist()
        )
        self.assertEqual(line_rate.get_ydata()[0], 12.5)
        chart = run.charts[0] | {"title": r"$\nosuch$"}
        fabscope.plots.figure_of([chart]).savefig(io.BytesIO(), dpi=20)
        with self.assertRaisesRegex(fabscope.Error, "nothing to draw"):
            fabscope.plots.named(run, "moe_ranks")

    def test_a_suite_opens(self) -> None:
        suite = fabscope.open(write_suite(self.folder / "suite"))
        results = suite.results("throughput")
        self.assertEqual(results["goodput_bits_per_s.mean"].dropna().tolist(), [9e8, 5e8, 6e8])
        self.assertEqual(suite.run(results.runs[0][0]).ranks, [0, 1])

    def test_what_cannot_be_read_is_named(self) -> None:
        with self.assertRaisesRegex(fabscope.Error, "does not exist"):
            fabscope.open(self.folder / "absent")
        folder = shutil.copytree(self.traces, self.folder / "mixed")
        shutil.copy(STORED / "format-2" / "run" / "rank-00001.h5", folder)
        with self.assertRaisesRegex(fabscope.Error, "another rank or run"):
            fabscope.open(folder).table("phases")
        with h5py.File(folder / "rank-00000.h5", "r+") as trace:
            trace.attrs["format_version"] = 99
        with self.assertRaisesRegex(fabscope.Error, "Upgrade fabscope"):
            fabscope.open(folder).table("phases")

    def test_the_program_is_looked_for_in_order(self) -> None:
        package = self.folder / "top" / "analysis" / "python" / "fabscope"
        places = [package / "bin", self.folder / "top" / "build" / "bin", self.folder / "path"]
        for place in places:
            place.mkdir(parents=True)
            (place / "fabscope").touch(mode=0o755)
        with (
            mock.patch.dict(os.environ, PATH=str(places[-1]), FABSCOPE_PROGRAM=""),
            mock.patch.object(program, "__file__", str(package / "program.py")),
        ):
            for place in places:
                self.assertEqual(program.find(), str(place / "fabscope"))
                (place / "fabscope").unlink()
            with self.assertRaisesRegex(fabscope.Error, "set FABSCOPE_PROGRAM"):
                program.find()
