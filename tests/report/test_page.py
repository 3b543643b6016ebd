"""`fabscope report`, and its page in a real browser."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import browser
from made_up_suite import write_suite
from support import (
    FORMULA,
    MARKUP,
    STORED,
    TOP,
    InFolder,
    ask,
    hostile_run,
    need_lab,
    skip_without,
    succeed,
    write_log,
)

SIX_PLOTS = {"busbw", "waterfall", "latency", "heat_map", "timeline", "counters"}
SECTIONS = """verdict findings primary secondary health anomalies repeatability device topology
configuration hosts terms"""


class InBrowser(InFolder):
    @classmethod
    def setUpClass(cls) -> None:
        if not browser.PROGRAM:
            skip_without("browser", "there is no chromium; `launch/setup browser` installs it")
        super().setUpClass()
        cls.browser = browser.Browser()
        cls.addClassCleanup(cls.browser.close)

    def show(self, *words: object) -> None:
        page = self.folder / f"{self._testMethodName}.html"
        succeed("report", *words, "--out", page)
        self.browser.open(page)
        self.assertEqual(self.browser.complaints(), [])
        self.assertEqual(self.browser.requests(), [page.as_uri()])
        self.assertEqual(self.each("script, img, iframe, object, [src], b b", "e.tagName"), [])
        self.assertEqual(self.each("section", "e.id"), SECTIONS.split())
        self.assertNotRegex(page.read_text(), r"\b(nan|inf)\b")
        self.assertTrue(self.browser.evaluate("document.documentElement.scrollWidth <= innerWidth"))

    def each(self, selector: str, value: str) -> list[object]:
        return self.browser.evaluate(
            f"[...document.querySelectorAll('{selector}')].map(e => {value})"
        )

    def text(self, selector: str) -> str:
        return " ".join(self.each(selector, "e.innerText"))

    def test_it_would_notice_an_error_and_a_request(self) -> None:
        page = self.folder / "bad.html"
        page.write_text("<!DOCTYPE html><script>missing()</script><img src=absent.png>")
        self.browser.open(page)
        self.assertIn("missing is not defined", str(self.browser.complaints()))
        self.assertIn((self.folder / "absent.png").as_uri(), self.browser.requests())

    def test_users_text_stays_text(self) -> None:
        description = self.folder / "fabric.txt"
        description.write_text(f"switch model: {MARKUP}\n  second line\n</pre>{MARKUP}\n")
        self.show(hostile_run(self.folder), "--describe", description)
        for name in (MARKUP, FORMULA):
            self.assertIn(name, self.text("#primary td"))
            self.assertIn(name, self.text("[data-chart=timeline] li"))
        self.assertIn("<b>run", self.text("header"))
        self.assertIn(f"{MARKUP} second line (as stated by the operator)", self.text("#device dd"))
        self.assertIn(f"</pre>{MARKUP}", self.text("#device pre"))
        self.assertIn("has not stated it: Switch ASIC; Switch software;", self.text("#device p"))

    def test_a_faulty_run_leads_with_its_finding_and_has_all_plots(self) -> None:
        need_lab()
        run = self.folder / "faulty"
        options = "--np=3 --size=1M -n 4 --lab=400M --fault=straggler:rank=1,delay=150ms"
        findings = ask("run", "allreduce", *options.split(), "--out", run)["findings"]
        self.show(run, "--topology", TOP / "launch" / "examples" / "clos.toml")
        self.assertIn(findings[0]["summary"], self.text("#verdict h2"))
        self.assertIn("rank 1 arriving late", self.text(".finding h4"))
        self.assertIn("backend: host", self.text("#verdict"))
        self.assertIn("modelled, not measured", self.text("#secondary"))
        self.assertEqual(set(self.each("[data-chart]", "e.dataset.chart")), {*SIX_PLOTS, "traffic"})
        self.assertGreater(min(self.each("svg", "e.getBBox().width")), 200)
        for note in self.each("[data-chart] .note", "e.innerText"):
            self.assertIn("Observed at: endpoint. Backend: host.", note)

    def test_a_suite_with_a_log_and_old_runs(self) -> None:
        suite = write_suite(self.folder / "suite")
        self.show(
            suite, write_log(self.folder / "all_reduce.log", 20), *sorted(STORED.glob("*/run"))
        )
        self.assertIn("1 pass mark missed. 1 test failed", self.text("#verdict h2"))
        findings = self.each(".finding", "e.innerText")
        self.assertEqual(len(findings), 2)
        for expected in ("a link that cost 0.3", "rank 1 arriving late"):
            self.assertIn(expected, "".join(findings))
        self.assertIn("500 Mbit/s ±16.0%", self.text("#primary td"))
        self.assertIn("A closer look at throughput/001-1", self.text("#secondary h4"))
        for words in ("rank 1 timed out", "skipped: too long", "out of reach"):
            self.assertIn(words, self.text("#anomalies"))
        self.assertIn("less for 1 of the 2 measurements repeated", self.text("#repeatability"))


class Command(InFolder):
    def charts(self, name: str, *words: object) -> list[dict]:
        return [chart for chart in ask("report", *words)["charts"] if chart["name"] == name]

    def test_the_plots_have_the_analysis_own_figures(self) -> None:
        run = STORED / "format-2" / "run"
        analysis = ask("analyze", run, "--line-rate=8G")
        (busbw,) = self.charts("busbw", run, "--line-rate=8G")
        self.assertEqual(busbw["line_rate"], 1)
        self.assertCountEqual(
            [point for series in busbw["series"] for point in zip(series["x"], series["y"])],
            [(row["size_bytes"], row["busbw_gbytes_per_s"]) for row in analysis["collectives"]],
        )
        (traffic,) = self.charts("traffic", run)
        cells = traffic["series"][0]
        for rank in (0, 1):
            self.assertEqual(
                sum(value for row, value in zip(cells["y"], cells["z"]) if row == rank),
                sum(matrix["sent_bytes"][rank] for matrix in analysis["traffic"]),
            )

    def test_a_suites_plot_has_a_series_for_each_other_parameter(self) -> None:
        (chart,) = self.charts("test", write_suite(self.folder / "plotted"))
        self.assertEqual(
            {series["label"]: (series["x"], series["y"]) for series in chart["series"]},
            {"queue-pairs=1": ([65536, 1048576], [5e8, 9e8]), "queue-pairs=4": ([65536], [6e8])},
        )
        self.assertEqual(chart["line_rate"], 1e9)

    def test_repeats_get_their_coefficient_of_variation(self) -> None:
        logs = [write_log(self.folder / f"all_reduce_{busbw}.log", busbw) for busbw in (18, 20, 22)]
        succeed("report", *logs, "--out", self.folder / "repeats.html")
        # A standard deviation of 2.
        self.assertIn("<td>20 GB/s</td><td>10.0%</td>", (self.folder / "repeats.html").read_text())

    def test_runs_with_other_sockets_are_no_repeats(self) -> None:
        runs = [self.folder / f"sockets{count}" / "run" for count in (1, 2)]
        for count, run in enumerate(runs, 1):
            job = ["allreduce", "--np=2", "--size=1K", "--backend=host", "--transport=tcp"]
            succeed("run", *job, f"--queue-pairs={count}", "--out", run)
        succeed("report", *runs, "--out", self.folder / "sockets.html")
        page = (self.folder / "sockets.html").read_text()
        self.assertIn("Nothing was repeated", page)
        self.assertIn("sockets2/run", page)
        self.assertNotIn(str(self.folder), page)

    def test_wrong_values_and_damage_lead_the_verdict(self) -> None:
        verdict = ask("report", write_log(self.folder / "wrong.log", 20, wrong=7))["verdict"]
        self.assertEqual((verdict["tone"], verdict["headline"]), ("failed", "Wrong data"))
        run = shutil.copytree(STORED / "format-2" / "run", self.folder / "damaged")
        Path(run, "rank-00001.h5").write_bytes(b"no HDF5")
        self.assertEqual(
            ask("report", run)["verdict"]["headline"],
            "No bytes crossed the fabric. Damaged files. Incomplete",
        )

    def test_a_failure_is_named_however_many_logs_come_before_it(self) -> None:
        logs = [write_log(self.folder / f"many{n}.log", 20, wrong=n // 14) for n in range(15)]
        self.assertIn("many14.log: WRONG", ask("report", *logs)["verdict"]["sentences"][0])

    def test_busbw_above_the_line_rate_is_a_warning(self) -> None:
        log = write_log(self.folder / "all_reduce_fast.log", 20)  # 160 Gbit/s, on two hosts.
        self.assertIn("above the line rate", ask("analyze", log, "--line-rate=100G")["warnings"][0])
        self.assertEqual(ask("analyze", log, "--line-rate=200G")["warnings"], [])

    def test_a_layers_time_is_not_labelled_with_its_caches_size(self) -> None:
        labels = [
            each["label"]
            for chart in self.charts("latency", STORED / "format-3" / "run")
            for each in chart["series"]
            if "kv" in each["label"]
        ]
        self.assertTrue(labels)
        for label in labels:
            self.assertTrue(label.endswith("each batch of messages"), label)

    def test_it_replaces_its_own_page_and_no_other_file(self) -> None:
        folder = self.folder / "kept"
        folder.mkdir()
        log = write_log(folder / "all_reduce.log", 20)
        before = log.read_text()
        self.assert_refused(["report", log, "--out", log], "Give --out another name")
        self.assertEqual(log.read_text(), before)
        for _ in range(2):
            succeed("report", log, "--out", folder / "page.html")
        self.assert_refused(
            ["report", folder / "absent", "--out", folder / "page.html"], "does not exist"
        )
        self.assertEqual(
            sorted(path.name for path in folder.iterdir()), ["all_reduce.log", "page.html"]
        )
        self.assertIn("</html>", (folder / "page.html").read_text())

    def test_a_damaged_suite_is_refused_by_name(self) -> None:
        suite = write_suite(self.folder / "broken")
        whole = (suite / "suite.json").read_text()
        outside = whole.replace("throughput/001-1", "../elsewhere")
        for text in (whole[:200], json.dumps({"tests": [{"rows": [{"x": "a"}]}]}), outside):
            (suite / "suite.json").write_text(text)
            self.assert_refused(
                ["report", suite, "--json"], "suite.json is not as `fabscope suite`"
            )
