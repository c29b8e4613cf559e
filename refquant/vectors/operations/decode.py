"""Decode: the codes of a format to their float32 values (§1.6)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from refquant_backends.rtl.models import decode_model
from refquant_backends.rtl.text import SvModule

from ... import ops
from ...backend import Backend
from ...floats import FLOAT32, Arrays
from ..cases import Cases, Maker, PartPlan
from ..code_cases import telling_codes
from ..operation import CText, Operation
from ..signature import Field, Signature, field_of


def _every_code(plan: PartPlan) -> Iterator[Cases]:
    """Every code in every lane."""
    count = 2**plan.signature.cast.format.bits
    yield Cases({"codes": (np.arange(count)[:, None] + np.arange(plan.lanes)) % count}, ("code",))


class Decode(Operation):
    name = "decode"
    dtypes = ("float32",)
    on_backends = traced = True
    random_parts = (0, 0)
    sampled_through = "encode"
    scheme_fields = ("format",)
    c_text = CText("model_cast.h", ("codes", "values"))

    def operands(self, signature: Signature) -> tuple[Field, ...]:
        return (field_of("codes", signature.cast.format, signature.lanes),)

    def results(self, signature: Signature) -> tuple[Field, ...]:
        return (field_of("values", FLOAT32, signature.lanes),)

    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        return {"values": backend.decode(given["codes"], signature.cast.format)}

    def directed(self, signature: Signature, level: str) -> dict[str, Maker]:
        return {"codes": _every_code}

    def random(self, plan: PartPlan) -> Iterator[Cases]:
        codes = plan.draws.below(2**plan.signature.cast.format.bits, plan.limit(16, 1024), plan.lanes)
        yield Cases({"codes": codes}, ("random",))

    def telling(self, plan: PartPlan) -> Iterator[Arrays]:
        return ({"codes": codes} for codes in telling_codes(plan.signature.cast.format, plan))

    def on_backend(self, signature: Signature, backend: str) -> Callable[..., Any]:
        return partial(ops.decode, fmt=signature.cast.format, backend=backend)

    def sv_model(self, signature: Signature, top: SvModule) -> None:
        decode_model(top, signature.cast.format, signature.lanes)


OPERATION = Decode()
