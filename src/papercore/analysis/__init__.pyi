from .bands import add_spread
from .claims import Claim
from .effects import marked, median_in_words, ratio
from .frames import centre, for_display, over_seeds
from .layout import colour_bar, facets, log_axis, panels, tidy
from .plots import Plot, picture
from .sentences import at_the_end
from .style import theme
from .tables import Table
from .tuning import doubts, tuning_curves

__all__ = [
    "Claim",
    "Plot",
    "Table",
    "add_spread",
    "at_the_end",
    "centre",
    "colour_bar",
    "doubts",
    "facets",
    "for_display",
    "log_axis",
    "marked",
    "median_in_words",
    "over_seeds",
    "panels",
    "picture",
    "ratio",
    "theme",
    "tidy",
    "tuning_curves",
]
