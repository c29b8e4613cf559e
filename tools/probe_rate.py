"""Hide random matrix units behind a function, and count those that `probe` recovers.

A record counts if its fields come back, or if what came back passes `conform` against it: some fields
cannot be seen with a given scheme.
"""

import argparse
import random
import time
from collections import Counter
from functools import partial

import refquant as rq
from refquant.formats import BASIC_ROUNDINGS


def random_unit(rng):
    kind = rng.choice(["fused", "fused", "fused", "late", "tree"])
    fields = {"kind": kind, "step": rng.choice([2, 4, 8, 16, 32]), "rounding": rng.choice(BASIC_ROUNDINGS)}
    if kind == "late":
        fields |= {"bits": rng.randint(12, 30), "lanes": rng.choice([1, 2])}
    elif kind == "fused" and rng.random() < 0.85:
        fields |= {"bits": rng.randint(10, 40), "floor": rng.choice([None, rng.randint(-140, -120)])}
    return rq.Accumulator(
        "hidden",
        **fields,
        keep=rng.choice([None, None, None, rng.randint(10, 22)]),
        promote=rng.choice([None, None, None, 64, 128]),
        overflow=rng.choice(["infinity", "ieee", "saturate"]),
        zero=rng.choice(["exact", "plus", "ieee"]),
        nan=rng.choice(["ones", "quiet"]),
        flush=rng.random() < 0.25,
    )


def multiply(unit, a, b, c):
    return rq.matmul(a, b, unit, addend=c, backend="numpy")


def outcome(unit, scheme):
    try:
        found = rq.probe(partial(multiply, unit), scheme)
    except rq.ProbeError:
        return "not found"
    if found.arithmetic() == unit.arithmetic():
        return "the same fields"
    try:
        rq.assert_conforms(partial(multiply, found), scheme, op="matmul", accumulator=unit, level="smoke")
    except AssertionError:
        return "wrong"
    return "the same bits"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=40)
    options = parser.parse_args()
    counts = Counter()
    for seed in range(options.seed, options.seed + options.count):
        rng, start = random.Random(seed), time.process_time()
        unit, scheme = random_unit(rng), rng.choice(["bfloat16", "bfloat16", "float16", "e4m3", "e5m2"])
        counts[found := outcome(unit, scheme)] += 1
        print(f"{seed} {scheme}: {found}, in {time.process_time() - start:.0f} s", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
