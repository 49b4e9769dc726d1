from .config import RunConfig
from .folder import RunFolder
from .run import Run
from .store import Store

__all__ = ["Run", "RunConfig", "RunFolder", "Store"]
