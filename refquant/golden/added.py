"""Vectors whose operands a user gives, such as a proof's counterexamples, with the reference's results."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..errors import InvalidValueError
from ..floats import Arrays, bits_of
from ..quantized import as_amax, as_global_scale
from ..records import naming, read_limited, to_text
from ..vectors.batch import STAGES, Batch, solve
from ..vectors.cases import measured_tags
from ..vectors.signature import Signature
from .hex import has_prefixes, parse_words

MAX_BYTES = 2**24
MAX_VECTORS = 4096


def added_batch(signature: Signature, operands: Arrays, number: int = 0) -> Batch:
    """One vector. A quantizer's g and A are taken as they are, and need not follow from each other."""
    names = [field.name for field in signature.operands if field.per == "tensor"]
    shared = {name: operands[name].view(np.float32)[0, 0] for name in names}
    for name, value in shared.items():
        (as_amax if name == "tensor_amax" else as_global_scale)(value)
    numbers, amax = np.array([number], np.uint64), shared.get("tensor_amax")
    tags = measured_tags(signature, operands, amax)
    if not shared or "input" not in operands:
        return Batch(signature, "added", numbers, tags, solve(signature, operands))
    solve(signature, operands)  # it refuses what the recipe cannot take
    run = Batch(signature, "added", numbers, tags, operands).trace()
    results = {field.name: bits_of(run[STAGES.get(field.name, field.name)]) for field in signature.results}
    return Batch(signature, "added", numbers, tags, operands | results, amax)


def _operands(signature: Signature, words: list[bytes]) -> Arrays:
    fields = signature.operands
    if len(words) != len(fields):
        names = " and ".join(field.name for field in fields)
        raise InvalidValueError(f"it has {len(words)} words, where {names} should be")
    operands = {}
    for field, word in zip(fields, words, strict=True):
        prefixed = has_prefixes([word], field)
        if (digits := len(word.replace(b"_", b"")) - 2 * prefixed) != field.digits:
            raise InvalidValueError(
                f"{field.name} has {field.digits} hex digits in these vectors, not {digits}"
            )
        found = parse_words([word], field, prefixed)
        if found.unknown is not None:
            raise InvalidValueError(f"{field.name} has an x or z digit")
        operands[field.name] = found.patterns
    return operands


def _lines(path: Path) -> Iterator[tuple[int, list[bytes]]]:
    with naming(path):
        text = to_text(read_limited(path, "a file of added vectors", MAX_BYTES))
    for number, line in enumerate(text.splitlines(), 1):
        if words := line.partition("#")[0].partition("//")[0].encode().split():
            yield number, words


def read_added(paths: Sequence[Path], signature: Signature) -> list[Batch]:
    """A vector for each line: a hex word for each operand, lane 0 lowest. A comment starts with # or //."""
    lines = []
    for path in paths:
        if not (found := [(path, number, words) for number, words in _lines(path)]):
            raise InvalidValueError(f"{path} holds no vectors")
        lines += found
    if len(lines) > MAX_VECTORS:
        raise InvalidValueError(f"at most {MAX_VECTORS} vectors can be added, not {len(lines)}")
    batches: list[Batch] = []
    for path, number, words in lines:
        with naming(f"{path}, line {number}"):
            batches.append(added_batch(signature, _operands(signature, words), len(batches)))
    return batches
