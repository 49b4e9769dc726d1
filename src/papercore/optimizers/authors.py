"""The experiment files of both studies' code, read as runs of ours.

Each setting takes the value that was really in effect there; docs/optimizers.md lists them.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from papercore.data.settings import Count, Number, Seed, Settings, Several, one_of
from papercore.errors import UserError
from papercore.optimizers.architectures import ARCHITECTURES
from papercore.optimizers.config import (
    CountOrZero,
    DatasetName,
    Fraction,
    Length,
    OptimizerConfig,
    OptimizerName,
    Rate,
    Size,
)
from papercore.optimizers.datasets import DATASETS
from papercore.optimizers.noise_config import NoiseConfig, checkpoints_of
from papercore.store.config import RunConfig

NO_DROPOUT = "_deterministic"
MODELS = (*ARCHITECTURES, "transformer_encoder_deterministic", "transformer_xl_deterministic")
OUR_NAMES = {"tgt_len": "seq_len", "n_layer": "n_layers", "n_head": "n_heads"}
OUR_NAMES |= {"d_inner": "d_mlp", "dropatt": "attention_dropout", "mem_len": "eval_mem_len"}
SHARED = {"dataset", "batch_size", "accumulate_steps", "drop_last", "full_batch", "shuffle", "seed"}


class _Experiment(Settings):
    dataset: DatasetName
    model: Annotated[str, one_of(*MODELS)]
    model_args: dict[str, Any] = Field(default={})
    opt: dict[str, Any]
    batch_size: Count
    max_epoch: CountOrZero
    seed: Seed = 0
    accumulate_steps: Count = 1
    drop_last: bool = False
    full_batch: bool = False
    shuffle: bool | None = None
    init_noise_norm: bool = False
    trained_norms: bool = False
    loss_func: Annotated[str, one_of("logloss")] = "logloss"
    # Every metric that suits the data is always logged, and the last three are only labels.
    metrics: Several[Annotated[str, one_of("accuracy", "ppl", "f1", "exact_match")]] = Field(
        default=[]
    )
    final_reruns: bool = False
    save_norm_samples: bool = False
    slurm_config: str | None = None


class _ModelArguments(Settings):
    tgt_len: Size | None = None
    doc_stride: Length | None = None
    n_layer: Size | None = None
    d_model: Size | None = None
    n_head: Size | None = None
    d_head: Size | None = None
    d_inner: Size | None = None
    dropout: Fraction | None = None
    dropatt: Fraction | None = None
    mem_len: Length | None = None


class _Named(Settings):
    name: OptimizerName


class _Adam(_Named):
    alpha: Rate
    b1: Fraction = 0.9
    b2: Fraction = 0.999


class _WithMomentum(_Named):
    alpha: Rate
    momentum: Fraction = 0.0


class _Rescaled(_WithMomentum):
    norm: Annotated[Number, Field(ge=1, le=1)] = 1


def translate(values: Mapping[str, Any], source: str = "") -> list[RunConfig]:
    """The file's own run first, then any further measurements that it asks for."""
    file = _Experiment.parse(values, source)
    settings = file.model_dump(include=SHARED) | {"epochs": file.max_epoch}
    settings |= _model(file, _within(source, "model_args"))
    settings |= _optimizer(file.opt, _within(source, "opt"))
    if DATASETS[file.dataset].kind == "text":
        del settings["shuffle"]  # their code never shuffles a text
    training = OptimizerConfig.parse(settings, source)
    epochs = [0] * file.init_noise_norm + checkpoints_of(file.max_epoch) * file.trained_norms
    noise = [NoiseConfig.parse({"parent": training, "epoch": epoch}, source) for epoch in epochs]
    return [*noise] if noise and not file.max_epoch else [training, *noise]


def rounded(lr: float) -> float:
    """So that a grid's point has one id, however its last bit was computed."""
    return float(f"{lr:.12g}")


def _model(file: _Experiment, source: str) -> dict[str, Any]:
    model = file.model.removesuffix(NO_DROPOUT)
    architecture = ARCHITECTURES[model]
    given = _ModelArguments.parse(file.model_args, source).model_dump(exclude_none=True)
    for key in given:
        if OUR_NAMES.get(key, key) not in architecture.settings:
            raise UserError(f"{source}: `{key}` means nothing to {model}; remove it")
    settings = {OUR_NAMES.get(key, key): value for key, value in given.items()}
    if architecture.kind == "questions":
        settings.pop("seq_len", None)  # their code cut at the tokenizer's limit instead
    if model == "transformer_xl" and _is_from_2023(file):
        settings["eval_mem_len"] = 0
    if model != file.model:
        settings |= {key: 0.0 for key in architecture.settings if key.endswith("dropout")}
    return settings | {"model": model}


def _is_from_2023(file: _Experiment) -> bool:
    """Only asked of Transformer-XL, which the 2021 study trains on PTB alone."""
    new_keys = file.slurm_config is not None or file.shuffle is not None
    return file.dataset != "ptb" or new_keys or file.model.endswith(NO_DROPOUT)


def _optimizer(values: dict[str, Any], source: str) -> dict[str, Any]:
    name = _Named.parse({"name": values["name"]} if "name" in values else values, source).name
    if name == "adam":
        adam = _Adam.parse(values, source)
        return {"optimizer": name, "lr": rounded(adam.alpha), "momentum": adam.b1, "beta2": adam.b2}
    opt = (_Rescaled if name == "rescaled_sign_descent" else _WithMomentum).parse(values, source)
    return {"optimizer": name, "lr": rounded(opt.alpha), "momentum": opt.momentum}


def _within(source: str, key: str) -> str:
    return f"{source}: in `{key}`" if source else f"in `{key}`"
