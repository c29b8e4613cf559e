"""The stand-alone C model of a dot product, with reference vectors for its self-test."""

import numpy as np

from refquant_backends.kernels.model.dot import render_dot_model

from ..floats import Array
from ..vectors.batch import Batch
from ..vectors.patterns import thin
from ..vectors.products.model import model_of
from ..vectors.products.signature import DotSignature
from ..vectors.signature import Field
from ..vectors.stream import batches
from .exports import quoted
from .hex import hex_strings

# The self-test has this many vectors, and fewer if they are long.
_MOST_VECTORS, _FEWEST_VECTORS, _MOST_WORDS = 256, 4, 2**14


def packed_words(patterns: Array, field: Field) -> Array:
    """Each vector's line of the field's hex file, as 32-bit words with the lowest first."""
    size = -(-field.width // 32) * 4
    lines = (int(word, 16).to_bytes(size, "little") for word in hex_strings(patterns, field))
    return np.frombuffer(b"".join(lines), "<u4").reshape(len(patterns), -1)


def _rows(batch: Batch) -> Array:
    signature = batch.signature
    columns = [packed_words(batch.data[f.name], f) for f in (*signature.operands, *signature.results)]
    never_special = "sum" in batch.data and "special" not in batch.data
    return np.hstack(columns + [np.zeros((len(batch), 1), np.uint32)] * never_special)


def _table(signature: DotSignature) -> Array:
    """Vectors from all over the smoke set, one a row."""
    words = sum(field.width for field in signature.operands) // 32 + 1
    count = max(min(_MOST_WORDS // words, _MOST_VECTORS), _FEWEST_VECTORS)
    rows = np.vstack([_rows(batch.take(thin(len(batch), count))) for batch in batches(signature, "smoke")])
    return rows[thin(len(rows), count)]


def dot_model_files(signature: DotSignature, file: str) -> dict[str, str]:
    """model.c and model.svh, by name. `file` is the op's header."""
    files: dict[str, str] = render_dot_model(
        model_of(signature), quoted(signature.describe()[:400]), file, _table(signature)
    )
    return files
