"""Random integers that are the same on every machine and in every version of numpy."""

import hashlib
import math

import numpy as np

from ..floats import Array


class Draws:
    """SplitMix64 on a counter, keyed by a seed and a name, so that no stream depends on another."""

    def __init__(self, name: str, seed: int = 0) -> None:
        digest = hashlib.sha256(f"{seed} {name}".encode("utf-8", "surrogatepass")).digest()
        self.key = np.uint64(int.from_bytes(digest[:8], "little"))
        self.used = 0

    def words(self, *shape: int) -> Array:
        """uint64 with every bit random."""
        count = math.prod(shape)
        z = np.arange(self.used + 1, self.used + count + 1, dtype=np.uint64)
        self.used += count
        z *= np.uint64(0x9E3779B97F4A7C15)
        z += self.key
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            z ^= z >> np.uint64(shift)
            z *= np.uint64(factor)
        z ^= z >> np.uint64(31)
        return z.reshape(shape)

    def below(self, limit: int | Array, *shape: int) -> Array:
        """int64 from 0 to `limit` - 1."""
        return (self.words(*shape) >> np.uint64(1)).view(np.int64) % limit

    def choose(self, options: Array, *shape: int) -> Array:
        return options.take(self.below(len(options), *shape))

    def sample(self, total: int, count: int) -> Array:
        """`count` different integers below `total`, or all of them, in rising order."""
        if count >= total:
            return np.arange(total, dtype=np.int64)
        if 2 * count > total:
            return np.setdiff1d(np.arange(total, dtype=np.int64), self.sample(total, total - count))
        found = np.empty(0, np.int64)
        while len(found) < count:
            found = np.union1d(found, self.below(total, count - len(found)))
        return found
