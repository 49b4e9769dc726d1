"""The models by name: what each takes, the papers' settings, and roughly what it costs."""

from dataclasses import dataclass
from typing import Any

from papercore.optimizers.datasets import Kind


@dataclass(frozen=True)
class Architecture:
    title: str
    kind: Kind
    settings: dict[str, Any]  # the config keys that it has
    megaflops: float = 0  # these three follow from the settings for a language model
    megaweights: float = 0
    megafloats: float = 0  # the activations of one example


_RESNET = {"n_outputs": 1000}  # the stock ImageNet head, whatever the classes
_SMALL = {"seq_len": 35, "d_model": 200, "d_mlp": 200, "n_layers": 2, "n_heads": 2, "dropout": 0.2}
_XL = {"seq_len": 128, "d_model": 512, "d_mlp": 2048, "n_layers": 6, "n_heads": 8, "dropout": 0.1}
_XL |= {"d_head": 64, "attention_dropout": 0.0, "mem_len": 0, "eval_mem_len": 0}
_SPANS = {"seq_len": 512, "doc_stride": 128, "dropout": 0.1}
_BERT = _SPANS | {"weights": "google-bert/bert-base-uncased"}
_DISTILBERT = _SPANS | {"weights": "distilbert/distilbert-base-uncased"}

ARCHITECTURES = {
    "lenet5": Architecture("LeNet5", "images", {}, 1.2, 0.06, 0.03),
    "resnet18": Architecture("ResNet-18", "images", _RESNET, 75, 12, 0.2),
    "resnet34": Architecture("ResNet-34", "images", _RESNET, 150, 22, 0.3),
    "resnet50": Architecture("ResNet-50", "images", _RESNET, 170, 26, 0.8),
    "transformer_encoder": Architecture("transformer", "text", _SMALL | {"vocab_size": None}),
    "transformer_xl": Architecture("Transformer-XL", "text", _XL | {"vocab_size": None}),
    "bert_base_pretrained": Architecture("BERT", "questions", _BERT, 45_000, 109, 150),
    "distilbert_base_pretrained": Architecture(
        "DistilBERT", "questions", _DISTILBERT, 23_000, 66, 75
    ),
}
MODEL_KEYS = tuple(dict.fromkeys(key for a in ARCHITECTURES.values() for key in a.settings))
