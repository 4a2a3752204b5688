"""Draws error against bits from the JSON of `gradpack bench`, with a line for each family of descriptors.

gradpack bench FILE -c DESC ... --json | python benches/frontier.py OUT.svg
"""

import json
import re
import sys
from collections import defaultdict
from itertools import cycle

from matplotlib import rc_context
from matplotlib.figure import Figure


def main() -> None:
    families: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for result in json.load(sys.stdin)["results"]:
        family = re.sub(r"\b(bits|ratio)=[^,]*", r"\1=…", result["codec"])
        if result["snr_db"] is not None:
            families[family].append((result["bits_per_element"], result["snr_db"]))

    figure = Figure(figsize=(7.2, 4), layout="constrained")
    axes = figure.subplots()
    for (family, points), marker in zip(families.items(), cycle("os^vDPX")):
        axes.plot(*zip(*sorted(points), strict=True), marker=marker, markersize=5, label=family)
    axes.set(xlabel="bits a value, framing included", ylabel="signal to noise, dB (higher is better)")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gradpack"}):
        figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
