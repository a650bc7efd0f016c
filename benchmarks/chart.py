"""The README's chart, from the output of `benchmarks.everyday`."""

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.beside_loop import MONGOMOCK_DOCUMENTS, Ratios, means

_OURS, _PEER = "#0b7a75", "#aab0b6"
_BARS = {
    "stored": ("aggpipe, stored collection", _OURS),
    "list": ("aggpipe, list of dicts", _OURS),
    "Polars list": ("Polars, list of dicts", _PEER),
    "mongomock": ("mongomock*", _PEER),
}


def _panel(axes: Axes, count: int, ratios: Ratios) -> None:
    """A bar runs from the loop's time: to the left is faster."""
    ways = [way for way in _BARS if way in ratios]
    for place, way in enumerate(ways):
        ratio = ratios[way]
        axes.barh(place, ratio - 1, left=1, height=0.6, color=_BARS[way][1])
        offset, side = ((3, 0), "left") if ratio > 1 else ((-3, 0), "right")
        text = f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.1f}" if ratio >= 1 else f"{ratio:.2f}"
        axes.annotate(
            text, (ratio, place), offset, textcoords="offset points", ha=side, va="center"
        )
    axes.axvline(1, color="#333", linewidth=1)
    axes.set_title(f"{count:,} documents", fontsize="medium")
    axes.set_yticks(range(len(ways)), [_BARS[way][0] for way in ways])
    axes.set_ylim(len(ways) - 0.4, -0.6)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)


def _caption(results: dict[int, list[Ratios]]) -> str:
    rows = results[max(results)]
    caption = f"CPU time over a hand-written loop's, as the geometric mean of {len(rows)} jobs."
    caption += " Less is faster."
    if done := sum("mongomock" in row for row in rows):
        caption += f"\n* The {done} jobs that it can do, over {MONGOMOCK_DOCUMENTS:,} documents"
        caption += " at most."
    return caption


def draw(results: dict[int, list[Ratios]], path: str) -> None:
    """One panel for each number of documents, all on one scale."""
    sizes = {count: means(rows) for count, rows in results.items()}
    every = [1, *(ratio for ratios in sizes.values() for ratio in ratios.values())]
    figure = Figure(figsize=(9, 2.5), layout="constrained")
    panels = figure.subplots(ncols=len(sizes), sharex=True, sharey=True, squeeze=False)[0]
    panels[0].set_xscale("log")
    panels[0].set_xticks([0.1, 1, 10, 100, 1000], ["0.1", "1 (loop)", "10", "100", "1000"])
    panels[0].set_xlim(min(every) / 6, max(every) * 5)  # with room for the figures
    panels[0].minorticks_off()
    for axes, (count, ratios) in zip(panels, sizes.items()):
        _panel(axes, count, ratios)
    figure.supxlabel(_caption(results), fontsize="medium")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "aggpipe"}):
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)
