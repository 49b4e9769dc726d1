"""Probes of your own: papercore run 01 --set probes=examples/probes.py:confidence

A probe gets a copy of the model and a fixed training batch, and returns named numbers.
"""


def confidence(model, batch):
    inputs, _ = batch
    return {"confidence": model(inputs).softmax(-1).amax(-1).mean()}


def largest_weight(model, batch):
    """Of attention, in the first block."""
    return {"largest_weight": model.attention_weights(batch.inputs)[0].amax(-1).mean()}
