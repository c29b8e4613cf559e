"""Put generated faults to `conform`, and count those that it catches and names.

Each changed line is printed with the causes given for it, since only a reader can tell a false one.
"""

import argparse
import importlib
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.mutants.mutate import mutants
from tests.mutants.scoring import OUTCOMES, score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("units", help="a module of tests/mutants, such as other_units")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--level", default="standard")
    options = parser.parse_args()
    units = importlib.import_module(f"tests.mutants.{options.units}")
    counts, slowest = Counter(), 0.0
    for number, mutant in enumerate(mutants(options.seed, options.count, units=units)):
        start = time.perf_counter()
        found = score(mutant, options.level)
        counts[found.outcome, found.strictly] += 1
        slowest = max(slowest, time.perf_counter() - start)
        print(f"#{number} {found.outcome}{' under strict' * found.strictly}: {mutant.scheme} {mutant.op}")
        print(*(f"    {line}" for line in (mutant.change, *found.causes, *found.notes)), sep="\n", flush=True)
    for strictly, which in ((False, "faults"), (True, "those that fail only under strict")):
        print(f"{which}: {', '.join(f'{counts[outcome, strictly]} {outcome}' for outcome in OUTCOMES)}")
    print(f"the slowest took {slowest:.1f} s")
    return int(counts["missed", False] > 0)


if __name__ == "__main__":
    sys.exit(main())
