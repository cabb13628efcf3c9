"""Charts as SVG, for pages. Titles and legends are the template's job, so no name from a user reaches matplotlib."""

import io
import re
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLORS = ("#2b6cb0", "#dd6b20", "#2f9e77", "#b83280", "#6b46c1", "#b7950b", "#22a6c7", "#5a6472")
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "drillyard",  # So that the same runs give the same page.
    "font.size": 8.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5cbd3",
    "axes.labelcolor": "#667080",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#eceff3",
    "xtick.labelcolor": "#667080",
    "ytick.labelcolor": "#667080",
    "xtick.bottom": False,
    "ytick.left": False,
}


def chart_style() -> AbstractContextManager[None]:
    """From the defaults, whatever a user's matplotlibrc says."""
    return matplotlib.style.context(["default", _STYLE])


def blank_chart(is_large: bool) -> tuple[Figure, Axes]:
    # Fixed margins, since a computed layout doubles the drawing time and misaligns neighbours.
    width, height = (5.4, 2.9) if is_large else (3.5, 2.2)
    left, bottom, right, top = 0.62, 0.42, 0.16, 0.18
    box = (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height)
    figure = Figure(figsize=(width, height))
    return figure, figure.add_axes(box)


def to_svg(figure: Figure) -> str:
    file = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", metadata=metadata)
    svg = file.getvalue()
    svg = svg[svg.index("<svg") :]
    # Inside a page, the ids of charts would collide, their style sheet would apply to all, and namespaces are implied.
    svg = re.sub(r'<g id="(group-\d+)"', r'<g class="curve \1"', svg)
    svg = re.sub(r'(?<=<g) id="[^"]*"| xmlns(:\w+)?="[^"]*"|<style.*?</style>|font-family: [^;"]*;?', "", svg)
    svg = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]), svg)  # A tenth of a point is enough.
    return re.sub(r"\s+", " ", svg)
