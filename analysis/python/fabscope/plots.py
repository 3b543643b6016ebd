"""The report's plots, drawn with matplotlib. The program works out every number in them.

Each function takes what `fabscope.open` gives, and returns a figure with a plot for each such chart
in its report. A notebook shows it, and `savefig` saves it.
"""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy
from matplotlib import pyplot, ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from fabscope.program import Error
from fabscope.results import Run, Suite

_Chart = dict[str, Any]

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#c9bd22", "#6b6b6b")
_STYLED = {"muted": "#b9c2cc", "thin": "#1b2430"}


def busbw(run: Run | Suite) -> Figure:
    """BusBW against size, with the line rate."""
    return named(run, "busbw")


def waterfall(run: Run | Suite) -> Figure:
    """The gap from the Roofline JCT to the JCT. It takes a line rate."""
    return named(run, "waterfall")


def latency(run: Run | Suite) -> Figure:
    """The distribution of the operations' times, and serving's percentiles."""
    return named(run, "percentiles", "latency")


def heat_map(run: Run | Suite) -> Figure:
    """From rank to rank: the rate against the expected one, bytes, and a fabric test's goodput."""
    return named(run, "traffic", "heat_map")


def timeline(run: Run | Suite) -> Figure:
    """The ranks' phases and compute."""
    return named(run, "timeline")


def counters(run: Run | Suite) -> Figure:
    """The ports' counters over time."""
    return named(run, "counters")


def named(run: Run | Suite, *names: str) -> Figure:
    """The charts of `run.charts` that have one of these names."""
    if charts := [chart for chart in run.charts if chart["name"] in names]:
        return figure_of(charts)
    others = ", ".join(sorted({chart["name"] for chart in run.charts})) or "none"
    raise Error(f"{run.path} has nothing to draw for {names[-1]!r}. Its charts: {others}.")


def figure_of(charts: Sequence[_Chart]) -> Figure:
    """The charts, one above the other."""
    figure, grid = pyplot.subplots(
        len(charts), figsize=(10, 4.4 * len(charts)), squeeze=False, constrained_layout=True
    )
    for chart, (axes,) in zip(charts, grid):
        draw(chart, axes)
    pyplot.close(figure)  # Or a notebook would show it twice.
    return figure


def draw(chart: _Chart, axes: Axes) -> None:
    """Draws one of `run.charts` on axes of your own."""
    kind = chart["kind"]
    handles = []
    colours = iter(_COLOURS)
    stacked = numpy.zeros(len(chart["x"]["ticks"]))
    for index, series in enumerate(chart["series"]):
        colour = _STYLED.get(series["style"]) or next(colours)
        if kind == "heat_map":
            _draw_cells(chart, series, axes)
            continue
        if kind in ("timeline", "waterfall"):
            drawn = _draw_spans(chart, series, axes, colour)
        elif kind == "stack":
            places = numpy.array(series["x"], dtype=int)
            drawn = axes.bar(places, series["y"], 0.6, stacked[places], color=colour)
            stacked[places] += series["y"]
        elif kind == "bar":
            width = 0.75 / len(chart["series"])
            lefts = numpy.array(series["x"]) - 0.375 + index * width
            drawn = axes.bar(lefts, series["y"], width, align="edge", color=colour)
        else:
            (drawn,) = axes.plot(
                series["x"],
                series["y"],
                color=colour,
                drawstyle="steps-post" if kind == "steps" else "default",
                marker="o" if kind == "line" and len(series["x"]) <= 40 else None,
                markersize=4,
            )
        if series["label"]:
            handles.append((drawn, _literal(series["label"])))
    if chart["line_rate"] is not None:
        line = axes.axhline(chart["line_rate"], color="#b01e1e", linestyle="--", linewidth=1.2)
        axes.plot(chart["series"][0]["x"][:1], [chart["line_rate"]], linestyle="none")
        handles.append((line, "line rate"))
    if handles:
        axes.legend(
            *zip(*handles), loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8, frameon=False
        )
    _label(chart, axes)


def _literal(text: str) -> str:
    """A name stays text: matplotlib takes what is between dollar signs for a formula."""
    return text.replace("$", r"\$")


def _formatter(unit: str) -> ticker.Formatter | None:
    def in_bytes(value: float, _: object) -> str:
        power = min(int(numpy.log2(max(abs(value), 1))) // 10, 5)
        return f"{value / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"

    if unit == "B":
        return ticker.FuncFormatter(in_bytes)
    if unit == "%":
        return ticker.PercentFormatter(1)
    return ticker.EngFormatter(unit) if unit in ("s", "bit/s") else None


def _draw_spans(chart: _Chart, series: dict[str, Any], axes: Axes, colour: str) -> Any:
    starts, rows, ends = (numpy.array(series[key]) for key in "xyz")
    top, bottom = (0.14, 0.38) if series["style"] == "thin" else (-0.38, 0.38)
    boxes = [
        [(start, row + top), (end, row + top), (end, row + bottom), (start, row + bottom)]
        for start, row, end in zip(starts, rows, ends)
    ]
    is_waterfall = chart["kind"] == "waterfall"
    drawn = PolyCollection(
        boxes, facecolor=colour, edgecolor=colour if is_waterfall else "white", linewidth=0.2
    )
    axes.add_collection(drawn)
    axes.autoscale_view()
    if is_waterfall:
        axes.margins(x=0.12)
        text = ticker.EngFormatter(chart["x"]["unit"], places=1)
        for start, row, end in zip(starts, rows, ends):
            axes.text(max(start, end), row, "  " + text(end - start), va="center", fontsize=9)
    return drawn


def _draw_cells(chart: _Chart, series: dict[str, Any], axes: Axes) -> None:
    cells = numpy.full((len(chart["y"]["ticks"]), len(chart["x"]["ticks"])), numpy.nan)
    cells[numpy.array(series["y"], dtype=int), numpy.array(series["x"], dtype=int)] = series["z"]
    axes.set_facecolor("#e9ecef")
    is_share = chart["z"]["unit"] == "%"
    top = 1 if is_share else max(series["z"], default=0)
    colours = "RdYlGn" if is_share else "Blues"
    image = axes.imshow(cells, cmap=colours, vmin=0, vmax=top, interpolation="nearest")
    axes.figure.colorbar(
        image,
        ax=axes,
        label=chart["z"]["label"],
        format=_formatter(chart["z"]["unit"]),
        ticks=numpy.linspace(0, top, 3),
    )


def _label(chart: _Chart, axes: Axes) -> None:
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        given = chart[name]
        formatter = _formatter(given["unit"])
        if given["log"]:
            getattr(axes, f"set_{name}scale")("log", base=2 if given["unit"] == "B" else 10)
            axis.set_minor_formatter(formatter or ticker.NullFormatter())
            low, high = axis.get_view_interval()
            if high > 10 * low or given["ticks"]:
                axis.set_minor_formatter(ticker.NullFormatter())
        if given["ticks"]:
            shown = given["ticks"][:: (len(given["ticks"]) + 15) // 16]
            axis.set_ticks([tick["value"] for tick in shown])
            axis.set_ticklabels([_literal(tick["name"]) for tick in shown])
        elif formatter:
            axis.set_major_formatter(formatter)
        unit = f" ({given['unit']})" if given["unit"] and not formatter else ""
        axis.set_label_text(_literal(given["label"] + unit))
    if chart["kind"] in ("timeline", "waterfall"):
        axes.set_ylim(len(chart["y"]["ticks"]) - 0.5, -0.5)
    elif chart["kind"] != "heat_map":
        axes.grid(color="#e8ecf0")
        axes.set_axisbelow(True)
        if not chart["y"]["log"]:
            axes.set_ylim(bottom=min(0, *(min(series["y"]) for series in chart["series"])))
    backend = f" Backend: {chart['backend']}." if chart["backend"] else ""
    note = f"{chart['caption']} Observed at: {chart['observation_point']}.{backend}".strip()
    axes.set_title(_literal(f"{chart['source']}: {chart['title']}"), fontsize=11)
    axes.annotate(
        _literal(textwrap.fill(note, 120)),
        (0.5, 0),
        xytext=(0, -40),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize=8,
        color="#586474",
    )
