"""The settings that the sparse-attention authors write into a file's name."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from papercore.attention.config import AttentionConfig
from papercore.errors import UserError, suggest

TASKS = {"ueqpairs": "even_pairs", "parity": "parity", "missdup": "missing_duplicates"}
TASKS |= {"cycnav": "cycle_navigation", "stackman": "stack_manipulation"}
TASKS |= {"mab": "modular_arithmetic", "soleq": "solve_equation"}
MASKS = {"none": "full", "windowed": "banded", "blklocal": "block"}
MASKS |= {"botk": "bottomk", "rnd": "random"}
ALWAYS = {"demb": "d_model", "dmlp": "d_mlp", "nblocks": "n_layers", "nheads": "n_heads"}
ALWAYS |= {"init_lr": "lr", "lr_decay_rate": "lr_decay", "bsz": "batch_size", "nepochs": "epochs"}
ALWAYS |= {key: key for key in ("mask", "mask_size", "dropout", "seed")}
SOMETIMES = {"ngtk": "global_tokens", "mlpa": "activation", "inv_temp": "inv_temp"}
SOMETIMES |= {"sp_vocab_size": "vocab_size", "sp_model_type": "tokenizer"}
KEYS = (*ALWAYS, *SOMETIMES, "nocls", "adam", "aub", "nsteps", "pseed")
_PAIR = re.compile(rf"({'|'.join(sorted(KEYS, key=len, reverse=True))})[:_\uf03a](.+)")
_SIZES = r"-L(\d+)-(\d+k?)-(\d+k?)-(\d+k?)"


@dataclass(frozen=True)
class Name:
    config: AttentionConfig
    data: str  # for ListOps, also the name of its data folder
    pairs: dict[str, str]

    @property
    def has_class_token(self) -> bool:
        return self.pairs.get("nocls", "true").lower() == "false"

    @property
    def unlike_ours(self) -> str:
        """What no config of ours states. Other trees must not pass for the paper's ListOps."""
        at_the_papers_size = self.config.task == "listops" and self.config.seq_len == 600
        other_trees = at_the_papers_size and not self.data.startswith("D10-A10-l500-")
        return "-".join(
            (["class-token"] if self.has_class_token else []) + ([self.data] if other_trees else [])
        )


def parse(file: Path, stem: str) -> Name:
    """`stem` is the file's name without its ending. Colons may have become underscores."""
    data, *parts = stem.split("__")
    pairs = {}
    for part in parts:
        if not (match := _PAIR.fullmatch(part)):
            hint = suggest(part.partition(":")[0], KEYS)
            raise UserError(f"{file}: `{part}` in its name is no known setting; {hint}")
        pairs[match[1]] = match[2]
    if lacking := [key for key in ALWAYS if key not in pairs]:
        raise UserError(
            f"{file}: its name lacks {', '.join(lacking)}. The settings are read from the name "
            "that the authors' code gave the file; restore it"
        )
    settings: dict[str, Any] = {ours: pairs.get(key) for key, ours in (ALWAYS | SOMETIMES).items()}
    settings["mask"] = MASKS.get(pairs["mask"], pairs["mask"])
    settings["mask_size"] = None if settings["mask"] == "full" else pairs["mask_size"]
    settings["optimizer"] = "adam" if pairs.get("adam", "").lower() == "true" else "sgd"
    return Name(AttentionConfig.parse(settings | _data(file, data), str(file)), data, pairs)


def _data(file: Path, text: str) -> dict[str, Any]:
    if text == "ptb":
        return {"task": "ptb"}
    if match := re.fullmatch(rf"({'|'.join(TASKS)})-l(\d+)-s\d+{_SIZES}", text):
        if match[2] != match[3]:
            raise UserError(f"{file}: its sequences vary in length; only one length is supported")
        task, sizes = TASKS[match[1]], match.groups()[2:]
    elif match := re.fullmatch(rf"D\d+-A\d+-l\d+{_SIZES}", text):
        task, sizes = "listops", match.groups()
    else:
        raise UserError(
            f"{file}: its name starts with {text!r}, which is no task of the authors', such as "
            "ueqpairs-l40-s0-L40-5000-2000-0; restore the name"
        )
    counts = (int(size.replace("k", "000")) for size in sizes)
    return {
        "task": task,
        **dict(zip(("seq_len", "n_train", "n_valid", "n_test"), counts, strict=True)),
    }
