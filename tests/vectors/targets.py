"""Running a Python function on the stimulus, as a conformance run does."""

from functools import lru_cache

from refquant.compare.tally import Tally
from refquant.conformance.calling import answer
from refquant.golden.hex import format_lines
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches

# The parts that stream 1 lacks.
ADDED = ("beyond", "tininess", "unit-")


def stream(scheme, op=None, dtype="float32", level="standard", version=2):
    """Version 1 is the start of version 2, so they share the work."""
    found = _stream(make_signature(scheme, op=op, dtype=dtype), level)
    return found if version == 2 else [batch for batch in found if not batch.name.startswith(ADDED)]


@lru_cache(maxsize=32)
def _stream(signature, level):
    return list(batches(signature, level))


def operand_lines(batch):
    return format_lines(batch, batch.signature.operands)


def result_lines(batch):
    return format_lines(batch, batch.signature.results)


def run(function, found):
    tally = Tally(found[0].signature)
    for batch in found:
        if not batch.name.startswith("beyond"):  # the function derives its own g
            tally.add(batch, answer(function, batch))
    return tally
