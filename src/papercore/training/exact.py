"""What the environment tells every process. Planning asks too, so this imports no torch."""

import os

EXACT = "PAPERCORE_EXACT"  # `--exact`: step by step, in plain float32
SAME_SETS = {"PYTHONHASHSEED": "0"}  # so that a set of strings has one order in all of them


def is_exact() -> bool:
    return os.environ.get(EXACT, "") not in ("", "0")
