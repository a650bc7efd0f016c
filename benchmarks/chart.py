"""The README's chart, from the output of `benchmarks.speed`."""

from matplotlib import rc_context
from matplotlib.figure import Figure

_LABELS = {
    "stored": "aggpipe, stored collection",
    "Polars frame": "Polars, ready frame",
    "list": "aggpipe, list of dicts",
    "Polars list": "Polars, list of dicts",
    "mongomock": "mongomock",
}


def draw(means: dict[str, float], documents: int, path: str) -> None:
    ways = sorted(_LABELS, key=means.__getitem__, reverse=True)
    figure = Figure(figsize=(7, 2.4), layout="constrained")
    axes = figure.subplots()
    colours = ["#0b7a75" if _LABELS[way].startswith("aggpipe") else "#aab0b6" for way in ways]
    for place, (way, colour) in enumerate(zip(ways, colours)):
        axes.plot([1, means[way]], [place, place], color=colour, linewidth=9, solid_capstyle="butt")
        slower = means[way] > 1
        offset, side = ((4, -3), "left") if slower else ((-4, -3), "right")
        text = f"{means[way]:.0f}" if means[way] > 10 else f"{means[way]:.2f}"
        axes.annotate(text, (means[way], place), offset, textcoords="offset points", ha=side)
    axes.axvline(1, color="#333", linewidth=1)
    axes.set(xscale="log", xlim=(0.02, 2000), ylim=(-0.6, len(ways) - 0.4))
    axes.set_yticks(range(len(ways)), [_LABELS[way] for way in ways])
    axes.set_xticks([0.1, 1, 10, 100, 1000], ["0.1", "1 (the loop)", "10", "100", "1000"])
    axes.set_xlabel(f"Time over a hand-written loop's; ten jobs, {documents:,} documents")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "aggpipe"}):
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)
