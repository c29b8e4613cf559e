"""Vectors as lines of text, as in Berkeley TestFloat: the operands, then the results, each one hex word."""

from collections.abc import Sequence

from ..floats import Array
from ..vectors.batch import Batch
from ..vectors.signature import Field
from .hex import WordError, has_prefixes, hex_words, parse_words, side_by_side


def format_lines(batch: Batch, fields: Sequence[Field]) -> bytes:
    """A line for each vector, with these fields."""
    return side_by_side([hex_words(batch.data[field.name], field) for field in fields], len(batch)).upper()


def parse_lines(
    lines: Sequence[bytes], fields: Sequence[Field], *, echoed: int = 0
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The patterns of each field, and the masks of x and z digits, as `Tally.add` takes them.

    A line may start with `echoed` more words, which are skipped. A WordError has the index of its line.
    """
    rows = [line.split() for line in lines]
    for index, row in enumerate(rows):
        if len(row) not in (len(fields), len(fields) + echoed):
            names = " and ".join(field.name for field in fields)
            raise WordError(f"it has {len(row)} words, where {names} should be", index)
    patterns, unknown = {}, {}
    for position, field in enumerate(fields, -len(fields)):
        column = [row[position] for row in rows]
        words = parse_words(column, field, has_prefixes(column, field))
        patterns[field.name] = words.patterns
        if words.unknown is not None:
            unknown[field.name] = words.unknown
    return patterns, unknown
