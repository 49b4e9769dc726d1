# Paste this into a new cell of notebook 01, just below the parameters, and tag it `idea`.
import torch


def squared_relu(q, k, v):
    weights = torch.relu(q @ k.mT / q.shape[-1] ** 0.5) ** 2
    return weights / (weights.sum(-1, keepdim=True) + 1e-6) @ v


masks = ["full", "topk"]
attention = [squared_relu]

# Then, in a cell at the end: session.compare(squared_relu, "top-5")
