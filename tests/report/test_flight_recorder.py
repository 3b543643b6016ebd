"""Flight Recorder dumps, turned into traces and diagnosed."""

from __future__ import annotations

import json
import pickle
import re
from pathlib import Path

from support import TOP, InFolder, ask

from fabscope import Error
from fabscope.flight_recorder import convert

PUBLIC = TOP.parent / "shared" / "data" / "flight-recorder"


def dump(*calls: tuple[str, str]) -> dict:
    """One rank of three, with each call's name and state."""
    entries = [
        {
            "pg_id": 0,
            "process_group": ("0", "default_pg"),
            "collective_seq_id": number,
            "profiling_name": f"nccl:{name}",
            "state": state,
            "is_p2p": False,
            "time_created_ns": 1_700_000_000_000_000_000 + number,
            "input_sizes": [[2, 3]],
            "input_dtypes": ["Float"],
        }
        for number, (name, state) in enumerate(calls, start=41)
    ]
    return {"pg_config": {"0": {"desc": "default_pg", "ranks": "[0, 1, 2]"}}, "entries": entries}


DONE = ("all_reduce", "completed")
WAITING = dump(DONE, ("all_reduce", "scheduled"))


class FlightRecorder(InFolder):
    def named(self, dumps: Path) -> list[tuple[str, int]]:
        report = ask("analyze", convert(dumps, self.folder / f"{dumps.name}-run"))
        self.assertEqual({finding["lost_s"] for finding in report["findings"]}, {None})
        return [(finding["cause"], finding["rank"]) for finding in report["findings"]]

    def saved(self, name: str, *dumps: object) -> Path:
        folder = self.folder / name
        folder.mkdir()
        for rank, each in enumerate(dumps):
            (folder / f"trace_rank_{rank}").write_bytes(pickle.dumps(each))
        return folder

    def test_the_broken_ranks_of_real_hangs_are_named_and_no_other(self) -> None:
        if not PUBLIC.is_dir():
            self.skipTest("the public dumps are not in the repository")
        for name in ("gpu_error_2nd", "lock_gil_1st"):
            broken = re.findall(r"Rank (\d+),", (PUBLIC / name / "fault_injection.log").read_text())
            self.assertEqual(self.named(PUBLIC / name), [("hang", int(rank)) for rank in broken])

    def test_an_absent_rank_a_mismatch_and_a_missing_dump(self) -> None:
        other = dump(DONE, ("broadcast", "scheduled"))
        absent = self.saved("absent", WAITING, dump(DONE), WAITING)
        self.assertEqual(self.named(absent), [("hang", 1)])
        self.assertEqual(self.named(self.saved("odd", other, WAITING, WAITING)), [("mismatch", 0)])
        self.assertEqual(self.named(self.saved("missing", WAITING, WAITING)), [("hang", 2)])

    def test_json_reads_the_same(self) -> None:
        folder = self.saved("json", WAITING, WAITING)
        (folder / "trace_rank_2.json").write_text(json.dumps(dump(DONE)))
        self.assertEqual(self.named(folder), [("hang", 2)])

    def test_only_plain_data_is_unpickled(self) -> None:
        for name, content, cause in [
            ("code", Path("a"), "holds code"),
            ("list", [], "no Flight Recorder dump"),
            ("odd-keys", {"pg_config": {"0": {}}}, "do not fit together"),
        ]:
            with self.assertRaisesRegex(Error, cause):
                convert(self.saved(name, content), self.folder / "refused")
            self.assertFalse((self.folder / "refused").exists())
