"""Running a Python function on the stimulus, as a conformance run does."""

from functools import lru_cache

import numpy as np

from refquant.compare.tally import Tally
from refquant.vectors.signature import make_subject
from refquant.vectors.stream import batches


@lru_cache(maxsize=12)
def stream(scheme, op=None, dtype="float32", level="standard"):
    return list(batches(make_subject(scheme, op=op, dtype=dtype), level))


def outputs(function, batch):
    subject = batch.subject
    if subject.op in ("encode", "decode"):
        return {subject.results[0].name: function(batch.typed(subject.operands[0].name).ravel())}
    if subject.op == "quantize":
        found = [function(x) for x in subject.tensors(batch.typed("input"))]
        actual = {
            name: np.concatenate([one[i] for one in found]) for i, name in enumerate(["codes", "scales"])
        }
        return actual | ({"global": np.full(len(batch), found[0][2])} if subject.has_global else {})
    codes = subject.tensors(batch.data["codes"])
    scales = np.split(batch.typed("scales"), len(codes))
    g = [batch.typed("global")[0, 0]] if subject.has_global else []
    return {"values": np.concatenate([function(c, s, *g) for c, s in zip(codes, scales, strict=True)])}


def run(function, found, *, strict=True, stop_early=False):
    tally = Tally(found[0].subject, strict=strict)
    for batch in found:
        tally.add(batch, outputs(function, batch))
        if stop_early and tally.failures():
            break
    return tally
