from . import attention, landscape
from .errors import UserError
from .pipeline.session import Session
from .registry import load_model

__all__ = ["Session", "UserError", "attention", "landscape", "load_model"]
