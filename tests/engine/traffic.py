"""The requests that the tests send to an engine."""

import random
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

# SGLang's own warm-up and health check leave token 0 in its prefix cache.
TOKENS = range(1, 1024)
# The requests that meet a fault have this token.
TOKEN = 77
FAULT_STEPS = 40
PROSE = " ".join(topics[name] for name in ("objects", "execmodel", "types")).split()


class Prompts:
    """Random tokens, or for the trained model passages of Python's manual."""

    def __init__(self, server, seed=0):
        self.choose, self.model = random.Random(seed), server.deployment.model

    def one(self, length):
        if self.model == "trained":
            start = self.choose.randrange(len(PROSE) - length)
            return " ".join(PROSE[start : start + length // 2]) + " "
        return self.choose.choices(
            TOKENS, k=min(length, 120) if self.model == "encoder" else length
        )

    def some(self, count, longest):
        return [self.one(self.choose.randint(longest // 4, longest)) for _ in range(count)]


def mixed_batches(server):
    """Batches of 46, 13 and 1 sequences, which are padded, and a prefill too long for any graph.
    Then one short enough for a graph, and three that hit the prefix cache."""
    prompts = Prompts(server)
    first = [(prompts.some(1, 1900), 40), (prompts.some(12, 90), 20), (prompts.some(33, 600), 6)]
    tokens = server.complete_in_order(first) + server.complete(prompts.some(1, 20), 40)
    again = [prefix + prompts.one(9) for prefix in first[2][0][:3]]
    return tokens + server.complete_in_order([(again, 8)])


def cache_a_prefix(server):
    """It fills whole blocks, so the next request reads all that this one wrote."""
    prefix = Prompts(server, 1).one(256)
    server.complete([prefix], 1)
    return prefix


def meet_a_fault(server, prefix):
    """Both sides of the batch sizes at which kernels change, in and out of graphs, and more steps
    than a sampled weight needs. The shapes never change, since each new one may be compiled."""
    short = Prompts(server, 2).some(36, 24)
    server.complete_in_order([([[*prefix, 5, TOKEN, 6]], FAULT_STEPS), (short, 4)])


def few_steps(server, count=FAULT_STEPS):
    server.complete([[5, TOKEN, 6]], count)


def soak_round(server, number):
    """Over a thousand steps of one sequence, which others join and leave. Their prompts share
    prefixes, and in every fourth round they outgrow a cache of 4,096 tokens."""
    prompts, prefixes = Prompts(server, number), Prompts(server, -1).some(4, 96)
    choose = prompts.choose
    requests = [(prompts.some(1, 200), 1500)]
    for _ in range(3):
        batch = [choose.choice(prefixes) + x for x in prompts.some(choose.randint(1, 15), 40)]
        requests.append((batch, choose.randint(2, 150)))
    if number % 4 == 1:
        requests.append((prompts.some(32, 40), 220))
    with ThreadPoolExecutor(len(requests)) as pool:
        list(pool.map(lambda request: server.complete(*request), requests))
