"""How long a slider move takes to redraw two 201 x 201 grids, in headless Chromium.

The page has no kernel to call. Each move ends by reading a pixel, so that the drawing is done.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from browser import chromium_page

from papercore.landscape import Explorer

FRAME_MS = 16
MOVES = """() => Array.from({ length: 80 }, (_, move) => {
  const slider = document.querySelector(".papercore-step input");
  const started = performance.now();
  slider.value = move % 8;
  slider.dispatchEvent(new Event("input"));
  document.querySelector("canvas").getContext("2d").getImageData(200, 200, 1, 1);
  return performance.now() - started;
})"""


def main() -> None:
    x, y = np.meshgrid(*2 * [np.linspace(-1, 1, 201)])
    grids = {
        name: [0.5**step + x**2 + y**2 + (x * np.sin(waves * y + step)) ** 2 for step in range(8)]
        for name, waves in [("a", 5), ("b", 9)]
    }
    medians = {}
    with tempfile.TemporaryDirectory() as folder, chromium_page() as (page, _):
        Explorer(grids).save(file := Path(folder, "explorer.html"))
        page.goto(file.as_uri())
        for view in ("Heat map", "Contours", "Surface"):
            page.select_option(".papercore-view select", label=view)
            times = sorted(page.evaluate(MOVES))
            medians[view] = statistics.median(times)
            print(
                f"{view:9} median {medians[view]:5.1f} ms, 95th percentile {times[75]:5.1f} ms: "
                f"{medians[view] / FRAME_MS:.2f} of a {FRAME_MS} ms frame"
            )
    sys.exit(medians["Heat map"] > FRAME_MS)


if __name__ == "__main__":
    main()
