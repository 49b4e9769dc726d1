"""`--exact`: step by step, in plain float32. Planning asks too, so this imports no torch."""

import os

EXACT = "PAPERCORE_EXACT"  # the environment reaches workers and notebooks


def is_exact() -> bool:
    return os.environ.get(EXACT, "") not in ("", "0")
