from .directions import Plane, principal_plane, random_plane
from .explorer import Explorer
from .figures import plot
from .grid import Grid, TrainingPath
from .own_model import compute

__all__ = [
    "Explorer",
    "Grid",
    "Plane",
    "TrainingPath",
    "compute",
    "plot",
    "principal_plane",
    "random_plane",
]
