"""Loss landscapes of any `nn.Module`: directions, grids, Lipschitz estimates and an explorer."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
