"""The example notebooks, each run from top to bottom by Jupyter's own kernel."""

from __future__ import annotations

import os
from unittest import mock

import nbclient
import nbformat
from support import TOP, InFolder, need_lab

NOTEBOOKS = TOP / "launch" / "examples" / "notebooks"


class Notebooks(InFolder):
    @classmethod
    def setUpClass(cls) -> None:
        need_lab()
        super().setUpClass()

    def execute(self, name: str) -> None:
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        self.assertEqual(
            [cell.outputs for cell in code if cell.outputs], [], "store it without outputs"
        )
        with mock.patch.dict(os.environ, TMPDIR=str(self.folder), IPYTHONDIR=str(self.folder)):
            nbclient.execute(notebook, cwd=str(NOTEBOOKS), startup_timeout=240)
        for cell in code:
            shown = [output.get("data", {}) for output in cell.outputs]
            self.assertTrue(shown, cell.source)
            if "fabscope.plots" in cell.source or ".plot." in cell.source:
                self.assertEqual(sum("image/png" in data for data in shown), 1, cell.source)

    def test_training(self) -> None:
        self.execute("training")

    def test_moe(self) -> None:
        self.execute("moe")

    def test_serving(self) -> None:
        self.execute("serving")

    def test_planning(self) -> None:
        self.execute("planning")
