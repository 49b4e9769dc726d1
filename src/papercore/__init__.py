"""Notebooks that reproduce studies of how transformers train, with a finding on every claim."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
