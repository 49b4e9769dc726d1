from .config import RunConfig
from .folder import RunFolder
from .store import Store

__all__ = ["RunConfig", "RunFolder", "Store"]
