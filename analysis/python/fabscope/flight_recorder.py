"""Turns the dumps of PyTorch's Flight Recorder into a trace, for `fabscope analyze`.

usage: python -m fabscope.flight_recorder DUMPS OUT
"""

from __future__ import annotations

import hashlib
import io
import json
import math
import pickle
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy

from fabscope.program import Error
from fabscope.tables import FORMAT_VERSION

_MAX_BYTES = 256 << 20
_ELEMENT_BYTES = {
    "Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2,
    "Byte": 1, "Char": 1, "Bool": 1,
}  # fmt: skip
_KINDS = ("allreduce", "allgather", "reducescatter", "alltoall", "broadcast")
_MESSAGE = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds code ({module}.{name}), and not just plain data")


@dataclass
class _Operation:
    """A row of the table `operations`."""

    kind: str
    group: str
    communicator: int
    ranks: int
    member: int
    sequence: int
    peer: int = -1
    size_bytes: int = -1
    enqueued_ns: int = -1
    start_ns: int = -1
    end_ns: int = -1
    channels: int = 1


@dataclass
class _Group:
    name: str
    description: str = ""
    members: list[int] = field(default_factory=list)
    newest: int = 0  # Of its collectives, on any rank.
    first_open: int | None = None
    local_ids: Counter[str] = field(default_factory=Counter)

    def operation(self, rank: int, kind: str, sequence: int) -> _Operation:
        digest = hashlib.blake2b(f"{self.name} {self.members}".encode(), digest_size=7).digest()
        label = self.name if self.description in ("", "undefined") else self.description
        identity = int.from_bytes(digest, "big")
        return _Operation(
            kind, label, identity, len(self.members), self.members.index(rank), sequence
        )


def _load(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise Error(f"{path} has over 256 MiB. Lower TORCH_NCCL_TRACE_BUFFER_SIZE.")
    data = path.read_bytes()
    try:
        dump = json.loads(data) if data.startswith(b"{") else _PlainData(io.BytesIO(data)).load()
    except Exception as error:  # A damaged pickle can raise anything.
        raise Error(f"cannot read {path}: {error}. Move it away to go on without it.") from error
    if not isinstance(dump, dict) or "pg_config" not in dump:
        raise Error(f"{path} is no Flight Recorder dump with `pg_config`. Move it away.")
    return dump


def _read_dumps(folder: Path) -> dict[int, dict[str, Any]]:
    if not folder.is_dir():
        raise Error(f"{folder} is not a folder. Give the one that holds each rank's dump.")
    paths: dict[int, Path] = {}
    for path in sorted(folder.iterdir()):
        match = re.search(r"(\d+)(\.(json|pkl|pickle))?$", path.name, re.IGNORECASE)
        if match and path.is_file() and paths.setdefault(int(match[1]), path) != path:
            raise Error(f"{path} and {paths[int(match[1])]} are of one rank. Keep jobs apart.")
    if not paths:
        raise Error(f"{folder} holds no dump. Their names end in the rank, as trace_rank_0 does.")
    return {rank: _load(path) for rank, path in sorted(paths.items())}


def _is_open(entry: dict[str, Any]) -> bool:
    return bool(entry["state"] != "completed")


def _find_groups(dumps: dict[int, dict[str, Any]]) -> dict[str, _Group]:
    groups: dict[str, _Group] = {}
    for dump in dumps.values():
        for name, config in dump["pg_config"].items():
            members = json.loads(str(config["ranks"])) or list(range(max(dumps) + 1))
            groups.setdefault(name, _Group(name, config["desc"], members))
        for entry in dump.get("entries", []):
            group = groups[entry["process_group"][0]]
            group.local_ids[str(entry["pg_id"])] += 1
            number = entry["collective_seq_id"]
            group.newest = max(group.newest, number)
            if _is_open(entry) and not entry["is_p2p"]:
                group.first_open = min(group.first_open or number, number)
    return groups


def _size(kind: str, entry: dict[str, Any]) -> int:
    side = "output" if kind in ("allgather", "recv") else "input"
    shapes, types = entry.get(f"{side}_sizes"), entry.get(f"{side}_dtypes")
    if not shapes or not types or kind not in (*_KINDS, "send", "recv"):
        return -1
    sizes = [math.prod(shape) * _ELEMENT_BYTES.get(types[0], 0) for shape in shapes]
    return int(sum(sizes)) or -1


def _recorded(rank: int, dump: dict[str, Any], groups: dict[str, _Group]) -> Iterator[_Operation]:
    """A message has no number of its own, so only open ones are counted, against open ones."""
    open_messages: Counter[tuple[str, str, int]] = Counter()
    for entry in dump.get("entries", []):
        group = groups[entry["process_group"][0]]
        name = entry["profiling_name"].partition(":")[2]
        if message := _MESSAGE.match(name):
            key = (group.name, message[1], int(message[2]))
            row = group.operation(rank, message[1], open_messages[key] if _is_open(entry) else -1)
            row.peer = key[2]
            open_messages[key] += _is_open(entry)
        elif entry["is_p2p"] or name == "coalesced":
            continue
        else:
            plain = name.replace("_", "")
            kind = next((each for each in _KINDS if plain.startswith(each)), plain)
            row = group.operation(rank, kind, entry["collective_seq_id"])
        row.size_bytes = _size(row.kind, entry)
        row.enqueued_ns = entry["time_created_ns"]
        if not _is_open(entry):
            row.start_ns = entry.get("time_discovered_started_ns") or row.enqueued_ns
            row.end_ns = entry.get("time_discovered_completed_ns") or row.start_ns
        yield row


def _counted(rank: int, dump: dict[str, Any], groups: dict[str, _Group]) -> Iterator[_Operation]:
    """A row for each group's last collective, where the dump has only its number."""
    status = dump.get("pg_status", {})
    names = list(dump["pg_config"])
    # Both are numbered in the order in which the groups were made.
    local_ids = {}
    if len(names) == len(status) and all(name.isdigit() for name in names):
        local_ids = dict(zip(sorted(names, key=int), sorted(status, key=int)))
    listed = {each["process_group"][0] for each in dump.get("entries", []) if not each["is_p2p"]}
    for group in groups.values():
        if rank not in group.members or not group.local_ids or group.name in listed:
            continue
        own = status.get(local_ids.get(group.name) or group.local_ids.most_common(1)[0][0], {})
        entered = int(own.get("last_enqueued_collective", group.newest + 1))
        # After a message that is the count of messages.
        if entered > group.newest or group.first_open is None:
            entered = group.first_open - 1 if group.first_open else group.newest
        row = group.operation(rank, "collective", max(entered, 0))
        row.channels = -1
        yield row


def _write(path: Path, attributes: dict[str, object], rows: list[_Operation]) -> None:
    columns = [asdict(row) for row in rows]
    with h5py.File(path, "w", libver="v110") as trace:
        trace.attrs.update(attributes)
        for column in fields(_Operation):
            values = [row[column.name] for row in columns]
            if column.type == "str":
                encoded = [value.encode() for value in values]
                kind = h5py.string_dtype("utf-8", max(map(len, [b" ", *encoded])))
                trace[f"operations/{column.name}"] = numpy.array(encoded, kind)
            else:
                trace[f"operations/{column.name}"] = numpy.array(values, numpy.int64)


def convert(dumps: str | Path, out: str | Path) -> Path:
    """Writes a trace for each dump in a folder into `out`, which must be new or empty."""
    out = Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise Error(f"{out} is in use. Give a new folder.")
    by_rank = _read_dumps(Path(dumps))
    try:
        groups = _find_groups(by_rank)
        rows = {
            rank: [*_counted(rank, dump, groups), *_recorded(rank, dump, groups)]
            for rank, dump in by_rank.items()
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Error(
            f"the dumps in {dumps} do not fit together ({error!r}). They must be of one job, on "
            "PyTorch 2.5 or later, and their names must end in their ranks."
        ) from error
    ranks = 1 + max([*by_rank, *(rank for group in groups.values() for rank in group.members)])
    out.mkdir(parents=True, exist_ok=True)
    for rank, dump in by_rank.items():
        attributes = {
            "format_version": FORMAT_VERSION,
            "imported_from": "PyTorch Flight Recorder",
            "rank": rank,
            "ranks": ranks,
            "complete": 0,
            "record": "operations",
            "library": "NCCL",
            "library_version": str(dump.get("nccl_version", "")),
        }
        _write(out / f"rank-{rank:05}.h5", attributes, rows[rank])
    return out


def _main(arguments: list[str]) -> int:
    try:
        if len(arguments) != 2:
            raise Error(str(__doc__).splitlines()[-1])
        convert(*arguments)
    except (Error, OSError) as error:
        print(f"fabscope: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
