"""Runs clang-tidy on the given sources, for tests/lint.

Most of its time goes into parsing system headers, so sources that include the same costly
ones share a precompiled header. It holds only what each of them includes anyway, and a
missing include therefore still shows.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path("build/lint").resolve()
# Sources are grouped by which of these they include.
COSTLY = ["gmock/gmock.h", "nlohmann/json.hpp", "fmt/format.h", "filesystem", "chrono"]
USUAL = [
    *["algorithm", "array", "atomic", "cmath", "deque", "fstream", "functional", "map", "memory"],
    *["mutex", "numeric", "optional", "set", "span", "sstream", "stdexcept", "string", "thread"],
    *["variant", "vector", "gtest/gtest.h", "nlohmann/json_fwd.hpp"],
]
# These instantiate what nearly every user of the header needs, once.
USES = {
    "nlohmann/json.hpp": """
        template <class J> void use() { J::parse(std::string{})["a"] = {1, 1.0, J{}.dump()}; }
        template void use<nlohmann::json>();
        template void use<nlohmann::ordered_json>();""",
}
FEWEST_SHARERS = 4
# Deprecations are left to GCC, since Clang finds one inside GCC 12's own std::stable_sort. So
# are format strings, which it checks in the build.
EXTRA = ["-Wno-unknown-warning-option", "-Wno-deprecated-declarations", "-DFMT_CONSTEVAL="]


def clang_flags(command: str) -> list[str]:
    """Without GCC's precompiled header, and what would make ours unfit for other sources."""
    unwanted = r" (-Winvalid-pch|-include \S*cmake_pch\.hxx|-[oc] \S+|-O\w|-fPI[CE])(?= |$)"
    return shlex.split(re.sub(unwanted, "", command))[1:] + EXTRA


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


def included(clang: Path, source: str, flags: list[str]) -> list[str]:
    paths = run([str(clang), *flags, "-M", source]).stdout.split()
    # The standard library has namesakes of its headers in subfolders.
    names = {re.sub(r".*/include/(c\+\+/\d+/)?", "", path) for path in paths}
    return [header for header in USUAL + COSTLY if header in names]


def precompile(clang: Path, name: str, headers: list[str], flags: list[str]) -> list[str]:
    """Returns the flags that use it; none if it cannot be made."""
    source = FOLDER / f"{name}.h"
    lines = ["#pragma clang system_header", *(f"#include <{header}>" for header in headers)]
    lines += [f"namespace precompiled {{ {USES[h]} }}" for h in headers if h in USES]
    source.with_suffix(".inc").write_text("\n".join(lines) + "\n")
    source.write_text(f'#include "{name}.inc"\n')
    output = str(source.with_suffix(".pch"))
    # The project's own macros differ between sources, and mean nothing to these headers.
    shared = [flag for flag in flags if not re.match(r"-D(?!NDEBUG|FMT_|GTEST_)", flag)]
    command = [str(clang), *shared, "-fpch-instantiate-templates", "-xc++-header", str(source)]
    return ["-include-pch", output] if run([*command, "-o", output]).returncode == 0 else []


def share_headers(clang: Path, flags: dict[str, list[str]], pool: ThreadPoolExecutor) -> None:
    headers = dict(zip(flags, pool.map(lambda file: included(clang, file, flags[file]), flags)))
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for source, own in flags.items():
        modes = [flag for flag in own if re.match(r"-DFMT_|-DGTEST_|-pthread|-std=", flag)]
        groups[(*modes, *(h for h in headers[source] if h in COSTLY))].append(source)

    def share(number: int, sources: list[str]) -> None:
        common = [h for h in headers[sources[0]] if all(h in headers[s] for s in sources)]
        use = precompile(clang, f"shared{number}", common, flags[sources[0]])
        for source in sources:
            flags[source] += use

    large = [sources for sources in groups.values() if len(sources) >= FEWEST_SHARERS]
    list(pool.map(share, range(len(large)), large))


def main(tidy: str, sources: list[str]) -> int:
    entries = json.loads(Path("build/compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    # Only those that this build compiles, and the longest first.
    flags = {
        source: clang_flags(commands[Path(source).resolve()])
        for source in sorted(sources, key=os.path.getsize, reverse=True)
        if Path(source).resolve() in commands
    }
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    clang = Path(tidy).resolve().with_name("clang++")  # It must be of the same release.
    os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"  # Fewer page faults.
    failed = False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        if clang.exists() and len(flags) >= FEWEST_SHARERS:
            share_headers(clang, flags, pool)
        for done in pool.map(run, ([tidy, "--quiet", file, "--", *flags[file]] for file in flags)):
            print(done.stdout + re.sub(r"\d+ warnings? generated\.\n", "", done.stderr), end="")
            failed |= done.returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
