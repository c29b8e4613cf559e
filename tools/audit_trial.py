"""Put sound and damaged tensors to `audit`, and count its false alarms and misses."""

import argparse
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np

from refquant.files import open_tensors
from tests.checkpoints.blind.running import audit, make_cases, random_weights
from tests.checkpoints.blind.schemes import SCHEMES


def weights(model, rng):
    """Random matrices, and corners of two of a model's."""
    for kind, shape in (("normal", (256, 256)), ("heavy tails", (128, 384)), ("uneven", (256, 384))):
        yield kind, random_weights(kind, shape, rng)
    tensors = open_tensors(model) if model else {}
    large = [
        name for name, t in tensors.items() if len(t.shape) == 2 and min(t.shape) >= 384 and t.size < 2**24
    ]
    for name in rng.choice(large, 2) if model else ():
        yield name, tensors[name].read()[:256, :384].astype("f4")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a bfloat16 model, for real weights too")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scheme", action="append", choices=SCHEMES)
    parser.add_argument("--only", default="", help="a pattern for the damage, which is None if there is none")
    parser.add_argument("--notes", action="store_true", help="print the cause given for each damage")
    arguments, counts = parser.parse_args(), Counter()
    for kind, x in weights(arguments.model, np.random.default_rng(arguments.seed)):
        for name in arguments.scheme or SCHEMES:
            cases = make_cases(SCHEMES[name], x, np.random.default_rng([arguments.seed, *name.encode()]))
            cases = [case for case in cases if re.search(arguments.only, str(case.damage))]
            with tempfile.TemporaryDirectory() as folder:
                findings = audit(cases, x, Path(folder))
            for case, finding in zip(cases, findings, strict=True):
                right = finding.verdict != "unchecked" and (finding.verdict == "damaged") == bool(case.damage)
                counts[case.kind, right] += 1
                if not right or (arguments.notes and case.damage):
                    print(
                        f"{'ok' if right else 'WRONG'} {case.kind} | {name} | {kind} | {case.method} | "
                        f"{case.damage} | error x{case.growth:.3g} | {finding.verdict}",
                        *finding.notes,
                        sep=" | ",
                        flush=True,
                    )
    for what in ("sound", "damaged", "ambiguous"):
        print(f"{what}: {counts[what, True]} of {counts[what, True] + counts[what, False]} judged rightly")
    return bool(counts["sound", False] or counts["damaged", False])


if __name__ == "__main__":
    sys.exit(main())
