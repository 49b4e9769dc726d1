"""An optimiser run's id, labels and costs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from papercore.data.downloads import to_fetch
from papercore.data.folders import locate_user_file
from papercore.engine.store.costs import WORKER_BYTES, seconds, tensor_bytes
from papercore.engine.store.run_config import RunConfig, digest, optimizer_columns
from papercore.engine.user_code.code import OR_USER_CODE, ProbeNames, ScheduleName
from papercore.optimizers import config as settings, pretrained
from papercore.optimizers.config import MEASURED, OptimizerConfig, no_momentum
from papercore.optimizers.datasets import DATASETS, is_user_text
from papercore.optimizers.plots import label
from papercore.training.config import is_an_idea, short_name

# In millions: the FLOPs for one example, the weights, and one example's activations. A built-in
# language model's follow from its settings, and those of a user's model are a guess.
_MODEL_COSTS = {
    "lenet5": (1.2, 0.06, 0.03),
    "resnet18": (75, 12, 0.2),
    "resnet34": (150, 22, 0.3),
    "resnet50": (170, 26, 0.8),
    "bert_base_pretrained": (45_000, 109, 150),
    "distilbert_base_pretrained": (23_000, 66, 75),
    **dict.fromkeys(["transformer_encoder", "transformer_xl", "gpt"], (0, 0, 0)),
}
_USER_MODEL_COSTS = (2, 1, 2)
_VOCABULARIES = {"ptb": 10_000, "wikitext2": 33_278}
_UNITS = {"images": "images", "text": "tokens", "questions": "questions"}
_PARTS = {"first2000": "the first 1,800 images", "dev": "the dev set, split by article"}
_METRICS = {"images": (), "text": ("ppl",), "questions": ("f1", "exact_match")}  # and loss, acc

AnyOptimizer = Annotated[settings.OptimizerName, OR_USER_CODE]
ModelName = Annotated[settings.ModelName, OR_USER_CODE]


class OptimizerRunConfig(OptimizerConfig, RunConfig):
    """The public `OptimizerConfig`: its settings, and all that the engine asks of a run."""

    runner: ClassVar[str] = "papercore.optimizers.train:train"
    preparer: ClassVar[str] = "papercore.optimizers.data:prepare"
    checker: ClassVar[str] = "papercore.engine.studies.optimizers.check:check"
    restorer: ClassVar[str] = "papercore.optimizers.train:restore"
    paths: ClassVar[frozenset[str]] = frozenset({"data_folder", "data_title", "weights"})
    unmatched: ClassVar[frozenset[str]] = frozenset({"lr", "momentum", "beta2"})
    code_keys: ClassVar[tuple[str, ...]] = ("optimizer", "schedule", "probes", "model")
    file_keys: ClassVar[tuple[str, ...]] = ("dataset",)

    model: ModelName = "lenet5"
    optimizer: AnyOptimizer = "sgd"
    schedule: ScheduleName | None = None
    probes: ProbeNames | None = None

    @property
    def revision(self) -> int:  # type: ignore[override]
        """Revision 2 gave Muon every hidden weight, and SentencePiece all of a user's text."""
        muon = self.optimizer == "muon" and (
            self.data_kind == "images" or "model" in self.user_code
        )
        pieces = self.tokenizer in ("unigram", "bpe") and is_user_text(self.dataset)
        return 2 if muon or pieces else 1

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy it with changes. A newer optimiser's `momentum` of 0 is in `optimizer_args` too."""
        changes = self.with_field_names(update or {})
        if "momentum" not in changes or "optimizer_args" in changes:
            return super().model_copy(update=changes)
        off = no_momentum(self.optimizer)
        others = {k: v for k, v in (self.optimizer_args or {}).items() if (k, v) not in off.items()}
        copy = super().model_copy(update=changes | {"optimizer_args": others})
        if changes["momentum"] != 0 or not is_an_idea(copy.optimizer):
            return copy
        return copy.model_copy(update={"optimizer_args": others | no_momentum(copy.optimizer)})

    def length_key(self) -> str:
        return "epochs"

    def continues_from(self) -> range:
        return range(self.eval_interval, self.epochs, self.eval_interval)

    @property
    def batch(self) -> str:
        """The examples in one update, in words."""
        return "full" if self.full_batch else f"{self.batch_size * self.accumulate_steps:,}"

    def label(self) -> str:
        return label(self.optimizer, self.momentum)

    def title(self) -> str:
        return f"{self.data_title or DATASETS[self.dataset].title}, {self.architecture.title}"

    def sizes(self) -> dict[str, Any]:
        amount = f"the first {self.n_train:,}" if self.n_train else None if self.part else "all"
        return {
            "{}": "the user's files" if self.data_folder else _PARTS.get(self.part or ""),
            f"{{}} {_UNITS[self.data_kind]}": amount,
            "in {}": self.tokenizer if self.tokenizer == "bytes" else None,
            "{} pieces" if self.tokenizer else "vocabulary up to {}": self.vocab_size,
            "d {}": self.d_model,
            "depth {}": self.n_layers,
            "dropout {}": self.dropout,
            "batch {}": self.batch,
            "{} epochs": self.epochs or None,
            "{} updates": self.max_steps,
        }

    def columns(self) -> dict[str, Any]:
        """Add `arm`, which is the same for runs that differ only in their seed and in tuning."""
        arm = digest(self.model_dump(exclude={"lr", "optimizer_args", "seed", "data_title"}))[:8]
        derived = {"arm": arm, "batch": self.batch, "data_kind": self.data_kind}
        return super().columns() | optimizer_columns(self) | derived

    def rows_due(self) -> list[dict[str, Any]]:
        splits = ("train", "valid", "test") if self.n_test else ("train", "valid")
        kinds = ("loss", "acc", *_METRICS[self.data_kind])
        metrics = dict.fromkeys(f"{split}_{kind}" for split in splits for kind in kinds)
        unit, last = ("step", self.max_steps) if self.max_steps else ("epoch", self.epochs)
        return [{unit: time, **metrics} for time in (*range(0, last, self.eval_interval), last)]

    def frame_rows(self, rows: list[dict[str, Any]], facts: dict[str, Any]) -> list[dict[str, Any]]:
        """Fill in the epochs of the rows that a diverged run with `max_steps` never logged."""
        known = next((r["epoch"] / r["step"] for r in rows if r.get("step") and "epoch" in r), 0)
        return [row if "epoch" in row else {"epoch": row["step"] * known, **row} for row in rows]

    def slug(self) -> str:
        batch = "full" if self.full_batch else f"b{self.batch_size * self.accumulate_steps}"
        data = "own_text" if is_user_text(self.dataset) else self.dataset
        return f"{data}-{short_name(self.optimizer)}{'_m' * bool(self.momentum)}-{batch}"

    def absolute_paths(self) -> dict[str, Any]:
        own = {"dataset": str(locate_user_file(self.dataset))} if is_user_text(self.dataset) else {}
        return super().absolute_paths() | own

    def data_id(self) -> str:
        weights = f" {pretrained.identity(self.weights)}" if self.weights else ""
        return self.origin.identity() + weights

    def fetches(self) -> dict[str, Callable[[], object]]:
        if self.weights:
            pretrained.require_extra()
        return to_fetch(self.origin.remote_files())

    def pass_cost(self) -> float:
        """Estimate the seconds of a forward pass over the training set."""
        size = self.known_size() or self.n_train or 60_000
        megaflops, _, _ = _MODEL_COSTS.get(self.model, _USER_MODEL_COSTS)
        flops = 1e6 * megaflops or 2 * self._weights_per_token()
        calls = size / (self.batch_size * (self.length if self.data_kind == "text" else 1))
        return seconds(flops, evaluated=size, passes=calls)

    def cost(self) -> float:
        return 0.1 + self._work()

    def memory_bytes(self) -> float:
        _, megaweights, megafloats = _MODEL_COSTS.get(self.model, _USER_MODEL_COSTS)
        weights = 1e6 * megaweights or 2 * self._weights_per_token()
        per_token = 20 * (self.d_model or 0) + 4 * (self.n_heads or 0) * self.length
        each = 1e6 * megafloats or self.length * (self.n_layers or 1) * per_token
        return WORKER_BYTES + tensor_bytes(weights, self.batch_size * each)

    def shortened(self, cost: float, cache: Path) -> tuple["OptimizerRunConfig", float]:
        optimizer = "adam" if self.optimizer == "adam" else "sgd"  # the others cost about as much
        changes: dict[str, Any] = {"optimizer": optimizer, "momentum": 0.9, "lr": 1e-5, "seed": 0}
        changes["optimizer_args"] = None
        if (share := cost / self.cost()) < 1 and self.max_steps:
            changes |= {"max_steps": max(2, int(share * self.max_steps)), "eval_interval": None}
        elif share < 1:
            changes["epochs"] = min(self.epochs, max(1, int(share * self.epochs)))
        if (share := cost / (5 * self.pass_cost())) < 1:  # even one epoch is too long
            size = self.known_size() or self.n_train or 40_000
            unit = self.length + 1 if self.data_kind == "text" else 1
            examples = max(4, int(share * size / unit))
            batch = min(self.batch_size, examples // 2)
            changes |= {"batch_size": batch, "n_train": examples // batch * batch * unit}
            changes |= {
                "n_valid": max(2, examples * unit // 20),
                "n_test": 0,
                "accumulate_steps": 1,
            }
        trial = self.model_copy(update=changes)
        return trial, self._work() / trial._work()

    def metrics_bytes(self) -> float:
        return 700 * len(self.rows_due())

    def _weights_per_token(self) -> int:
        """Count the weights of a language model that each token is multiplied by."""
        d, words = self.d_model or 0, self.vocab_size or _VOCABULARIES.get(self.dataset, 3000)
        block = 4 * d + 2 * (self.d_mlp or 0) + 2 * self.length
        return d * ((self.n_layers or 1) * block + min(words, (self.n_train or 10**9) // 3))

    def _work(self) -> float:
        epochs, measured = float(self.epochs), self.epochs / self.eval_interval + 1
        if self.max_steps:
            size = self.known_size() or self.n_train or 60_000
            each = (
                size if self.full_batch else self.batch_size * self.accumulate_steps * self.length
            )
            epochs = self.max_steps * each / size
            measured = len(self.rows_due()) * min(1, MEASURED / size)
        return (3 * epochs + 1.1 * measured) * self.pass_cost()

    def suits_graphs(self) -> bool:
        return super().suits_graphs() and not self.weights  # questions come in too many shapes
