from . import attention
from .errors import UserError
from .pipeline.session import Session
from .registry import load_model

__all__ = ["Session", "UserError", "attention", "load_model"]
