"""Runs clang-tidy on the given sources, for tests/lint.

Most of its time goes into the headers and templates that sources share, so those of one folder
are checked joined, as the build compiles them.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Deprecations are left to GCC, since Clang finds one inside GCC 12's own std::stable_sort. So
# are format strings, which it checks in the build.
EXTRA = ["-Wno-unknown-warning-option", "-Wno-deprecated-declarations", "-DFMT_CONSTEVAL="]
# So few are checked apart, which also shows a missing include.
FEW = 12


def clang_flags(command: str) -> tuple[str, ...]:
    """Without GCC's precompiled header, and what differs between sources to no effect."""
    unwanted = r" (-Winvalid-pch|-include \S*cmake_pch\.hxx|-[oc] \S+|-O\w|-fPI[CE])(?= |$)"
    return (*shlex.split(re.sub(unwanted, "", command))[1:], *EXTRA)


def check(tidy: str, sources: list[Path], flags: tuple[str, ...]) -> tuple[bool, str]:
    """Returns whether they pass, and what was found."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.writelines(f'#include "{source}"  // NOLINT\n' for source in sources)
        joined.flush()
        file = joined.name if len(sources) > 1 else sources[0]
        command = [tidy, "--quiet", "--config-file=.clang-tidy", str(file), "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if len(sources) > 1 and "[clang-diagnostic-error]" in done.stdout:
        # Two of them may have a private name in common.
        halves = [check(tidy, sources[start::2], flags) for start in (0, 1)]
        return all(passed for passed, _ in halves), "".join(found for _, found in halves)
    noise = r"\d+ warnings? generated\.\n"
    return done.returncode == 0, done.stdout + re.sub(noise, "", done.stderr)


def main(tidy: str, names: list[str]) -> int:
    entries = json.loads(Path("build/lint/compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    # Only those that this build compiles.
    sources = [path for name in names if (path := Path(name).resolve()) in commands]
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    for source in sources:
        place = source.parent if len(sources) > FEW else source
        groups[place, clang_flags(commands[source])].append(source)
    longest_first = sorted(groups, key=lambda key: -sum(map(os.path.getsize, groups[key])))
    os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"  # Fewer page faults.
    failed = False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for passed, found in pool.map(lambda key: check(tidy, groups[key], key[1]), longest_first):
            print(found, end="")
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
