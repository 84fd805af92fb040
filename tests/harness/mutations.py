"""Seeded damage to JSON, bytes and lines of words. QUANTSAN_FUZZ=N runs N cases of each sort."""

import copy
import os
import random

CASES = int(os.environ.get("QUANTSAN_FUZZ", 100))
EXTREMES = ["0", "1", "-1", "2147483648", "9223372036854775807", "1e400", "nan", "x" * 600, "é"]


def cases(sort):
    for case in range(CASES):
        print("case", case)
        yield random.Random(f"{sort} {case}")


def mutate_tree(rng, tree, values):
    while tree:
        key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
        if isinstance(tree[key], dict | list) and tree[key] and rng.random() < 0.85:
            tree = tree[key]
        elif rng.random() < 0.2:
            del tree[key]
            return
        else:
            tree[key] = copy.deepcopy(rng.choice(values))
            return


def mutate_bytes(rng, data, within):
    at = rng.randrange(min(within, len(data)))
    new = rng.choice([b"", rng.randbytes(1), bytes([rng.choice(b'"{}[],:\\ 09-e')])])
    return data[:at] if rng.random() < 0.1 else data[:at] + new + data[at + 1 :]


def mutate_words(rng, text, vocabulary):
    """Changes, drops or repeats one word, a side of its `=`, or its whole line."""
    lines = [line.split(" ") for line in text.split("\n")]
    line = rng.choice([line for line in lines if any(line)])
    at, choice = rng.choice([i for i, word in enumerate(line) if word]), rng.randrange(8)
    new = rng.choice(rng.choice([vocabulary, EXTREMES]))
    if choice == 0:
        lines.insert(rng.randrange(len(lines)), line)
    elif choice == 1:
        line[at : at + 1] *= rng.choice([0, 2, 20, 200])
    elif choice == 2:
        line[at] += rng.choice("*/:=[]?|.\\") + new
    else:
        line[at] = "".join(line[at].rpartition("=")[:2]) * (choice > 4) + new
    return "\n".join(map(" ".join, lines))
