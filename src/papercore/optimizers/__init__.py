"""The SGD-Adam gap on transformers: Chen, Kunstner and Schmidt (2021), Kunstner et al. (2023)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
