"""Matmul: the vectors of dot, put to a function that multiplies matrices."""

from collections.abc import Callable
from typing import Any

from ...multiply import matmul
from ..signature import Signature
from .dot import Dot, as_dot


class Matmul(Dot):
    name = "matmul"
    callable = on_backends = True
    by_default = False

    def on_backend(self, signature: Signature, backend: str) -> Callable[..., Any]:
        unit = as_dot(signature).accumulator
        if unit is None:
            raise self.lacks("unit to run on a backend: give --accumulator")
        return lambda a, b, c=None: matmul(a, b, unit, addend=c, dtype=signature.dtype, backend=backend)


OPERATION = Matmul()
