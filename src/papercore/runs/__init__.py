"""The run store, and the queue that fills it. Nothing here knows a study."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
