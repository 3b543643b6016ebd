#!python
"""What a wheel puts on PATH: it becomes the program of its own name inside the package."""

import importlib.util
import os
import signal
import sys


def main() -> None:
    name = os.path.basename(os.path.realpath(__file__))
    package = importlib.util.find_spec("fabscope")
    if package is None or package.origin is None:
        sys.exit(f"{name}: the Python package is missing. Install fabscope again.")
    program = os.path.join(os.path.dirname(package.origin), "bin", name)
    # Python ignores these, and the program and its children would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [sys.argv[0], *sys.argv[1:]])


main()
