from . import attention, double_descent, landscape, optimizers
from .errors import UserError
from .pipeline.session import Session
from .registry import load_model

__all__ = [
    "Session",
    "UserError",
    "attention",
    "double_descent",
    "landscape",
    "load_model",
    "optimizers",
]
