#!/usr/bin/env python3
"""Opens a page in headless Chromium, over its DevTools pipe.

usage: tests/report/browser.py PAGE.html PICTURE.png [WIDTH [TOP HEIGHT]]
"""

from __future__ import annotations

import base64
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

PROGRAM = shutil.which("chromium") or shutil.which("google-chrome")


class Browser:
    def __init__(self) -> None:
        self._profile = tempfile.TemporaryDirectory()
        flags = [
            "--headless",
            "--remote-debugging-pipe",
            "--no-sandbox",  # Root can have none.
            "--no-first-run",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={self._profile.name}",
        ]
        # It reads commands from descriptor 3, and answers on 4.
        self._process = subprocess.Popen(
            [
                "sh",
                "-c",
                'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1',
                "sh",
                str(PROGRAM),
                *flags,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._unread = b""
        self._calls = 0
        self._session: dict[str, str] = {}
        self.events: list[dict[str, Any]] = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def close(self) -> None:
        self._process.communicate(timeout=120)  # It ends when its pipe is closed.
        shutil.rmtree(self._profile.name, ignore_errors=True)
        self._profile.cleanup()

    def _receive(self) -> dict[str, Any]:
        while b"\0" not in self._unread:
            ready = select.select([self._process.stdout], [], [], 240)[0]
            if not (more := ready and os.read(ready[0].fileno(), 1 << 20)):
                raise RuntimeError("Chromium has ended, or does not answer")
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method: str, **parameters: object) -> dict[str, Any]:
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (answer := self._receive()).get("id") != self._calls:
            continue
        if "error" in answer:
            raise RuntimeError(f"{method}: {answer['error']}")
        return answer["result"]

    def seen(self, *methods: str) -> list[dict[str, Any]]:
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, page: Path, width: int = 1100) -> None:
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=800,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.events.clear()
        self.call("Page.navigate", url=page.absolute().as_uri())
        while not self.seen("Page.loadEventFired") or self.evaluate("location.protocol") != "file:":
            self._receive()

    def evaluate(self, expression: str) -> Any:
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"][
            "value"
        ]

    def complaints(self) -> list[dict[str, Any]]:
        """Whatever the console shows."""
        return self.seen("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")

    def requests(self) -> list[str]:
        urls = [each["request"]["url"] for each in self.seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]


def main(page: str, picture: str, width: str = "1100", top: str = "0", height: str = "") -> None:
    browser = Browser()
    try:
        browser.open(Path(page), int(width))
        whole = browser.evaluate("document.documentElement.scrollHeight")
        clip = {
            "x": 0,
            "y": int(top),
            "width": int(width),
            "height": int(height or whole),
            "scale": 1,
        }
        shot = browser.call("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        Path(picture).write_bytes(base64.b64decode(shot["data"]))
    finally:
        browser.close()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
