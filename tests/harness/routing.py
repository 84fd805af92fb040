"""FlashInfer's routing methods in NumPy, by their numbers in RoutingMethodType."""

import numpy as np
from ml_dtypes import bfloat16

METHODS = {
    "Default": 0,
    "Renormalize": 1,
    "DeepSeekV3": 2,
    "Llama4": 3,
    "RenormalizeNaive": 4,
    "TopK": 5,
    "SigmoidRenorm": 6,
    "MiniMax2": 7,
    "Sigmoid": 8,
    "TopKSigmoid": 9,
    "LogitBiasSigmoidRenorm": 11,
    "LogitBiasSigmoid": 12,
}


def sigmoid(x):
    return 0.5 * np.tanh(0.5 * x) + 0.5


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return normalized(powers)


def normalized(x):
    return x / x.sum(-1, keepdims=True)


def top(ranks, count):
    return np.argsort(-ranks, -1, kind="stable")[:, :count]


def in_best_groups(ranks, groups, count):
    grouped = ranks.reshape(len(ranks), groups, -1)
    kept = np.zeros(grouped.shape[:2], bool)
    np.put_along_axis(kept, top(np.sort(grouped)[..., -2:].sum(-1), count), True, -1)
    return np.where(kept[..., None], grouped, -np.inf).reshape(ranks.shape)


def route(method, logits, top_k, bias=0.0, scale=1.0, groups=0, top_groups=0, normalize=True):
    """Each token's experts and their weights."""
    ranks = logits
    if method in ("DeepSeekV3", "MiniMax2"):
        ranks = sigmoid(logits) + bias
    if method == "DeepSeekV3" and groups > 1:
        ranks = in_best_groups(sigmoid(logits) + bias.astype(bfloat16), groups, top_groups)
    if method.startswith("LogitBias"):
        ranks = logits + bias
    ids = top(ranks, top_k)
    chosen = np.take_along_axis(logits, ids, -1)
    of_all, scores = np.take_along_axis(softmax(logits), ids, -1), sigmoid(chosen)
    weights = {
        "Default": of_all,
        "Renormalize": softmax(chosen),
        "RenormalizeNaive": normalized(of_all),
        "TopK": chosen,
        "SigmoidRenorm": normalized(scores) if normalize else scores,
        "LogitBiasSigmoid": scores * scale,
    }
    scaled = "DeepSeekV3", "MiniMax2", "LogitBiasSigmoidRenorm"
    return ids, (weights | dict.fromkeys(scaled, normalized(scores) * scale)).get(method, scores)
