"""What vectors cannot show about a backend: shapes, axes, strides, layout, options and the observers' passes.

Each check runs one call on the backend and on the reference, and requires the same bytes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .. import ops
from ..arrays import to_host
from ..backend import Backend
from ..errors import InvalidValueError
from ..floats import FLOAT32, Array, DType, bits_of, float_dtype, narrow
from ..formats import Format
from ..quantized import QuantizedTensor
from ..reference.statistics import Bins, Scaling, kept_shape
from ..registry import get_backend
from ..tiling import Shape
from ..vectors.draws import Draws
from ..vectors.signature import Signature

# A name, an input, and a call that takes that input and a backend's name.
_Case: TypeAlias = tuple[str, Array, Callable[[Array, str], object]]
_PASSES = ("min_max", "histogram", "scale_round_clamp")


@dataclass(frozen=True)
class Check:
    """`problem` is None if the check passed."""

    name: str
    problem: str | None


def _tensor(shape: Shape, dtype: DType, special: bool = True) -> Array:
    """Values over a dozen binades, often ties, with signed zeros and, if `special`, a NaN and an infinity."""
    draws = Draws(f"tensor {shape}")
    steps = draws.below(2**10, *shape) - 2**9
    x = np.ldexp(steps, draws.below(12, *shape) - 14).astype(np.float32).reshape(-1)
    x[5::97] = -0.0
    if special and x.size > 500:
        x[x.size // 3], x[-7] = np.nan, -np.inf
    return narrow(x, dtype).reshape(shape)


def _views(x: Array) -> Iterator[tuple[str, Array]]:
    """The same matrix, lying in memory in other ways."""
    frozen = x.copy()
    frozen.flags.writeable = False
    yield "read-only", frozen
    yield "transposed", np.asfortranarray(x)
    yield "strided", x.repeat(2, 0).repeat(3, 1)[::2, ::3]
    yield "padded rows", np.concatenate([x, x[:, :1]], axis=1)[:, :-1]
    yield "reversed", x[::-1, ::-1].copy()[::-1, ::-1]
    yield "broadcast", np.broadcast_to(x[0], x.shape)
    for offset in sorted({1, x.itemsize}):
        raw = np.frombuffer(bytes(offset) + x.tobytes(), x.dtype, offset=offset)
        yield f"offset by {offset} bytes", raw.reshape(x.shape)
    if x.dtype.kind == "f" and x.dtype.name != "bfloat16":
        yield "other byte order", x.astype(x.dtype.newbyteorder())


def _cast_cases(signature: Signature) -> Iterator[_Case]:
    kind = signature.operands[0].kind

    def run(x: Array, backend: str) -> object:
        try:
            return signature.op.array_calls(signature, backend)[""](x)
        except InvalidValueError as error:  # a NaN that the cast refuses must be refused alike
            return str(error)

    def operand(shape: Shape) -> Array:
        if isinstance(kind, Format):
            return np.asarray(Draws("codes").below(2**kind.bits, *shape)).astype(np.uint8)
        return _tensor(shape, signature.float_dtype, False)

    for shape in ((), (0,), (3, 0), (1,), (7,), (1025,), (2, 3, 5), (600_001,)):
        yield f"shape {shape}", operand(shape), run
    for name, view in _views(operand((19, 70))):
        yield name, view, run
    if not isinstance(kind, Format):
        yield "a NaN among others", _tensor((33, 129), signature.float_dtype), run


def _placements(signature: Signature) -> Iterator[tuple[Shape, dict[str, Any]]]:
    """Shapes, and the options that place blocks on them."""
    block = signature.recipe.block
    for shape in ((0, 32), (3, 0), (1, 1), (5, 33), (130, 259), (2, 17, 64), (3, 4099), (520, 1024)):
        yield (1,) * (len(block) - len(shape)) + shape, {}
    if len(block) == 1:
        yield from (((100,), {}), ((70, 96), {"axis": 0}), ((3, 67, 5), {"axis": -2}))
    for other in (1, 7, 48, -1, (5, 3), (-1, 1), (2, -1, 8), "tensor"):
        yield (3, 11, 50), {"block": other}


def _block_cases(signature: Signature) -> Iterator[_Case]:
    recipe, dtype = signature.recipe, signature.float_dtype

    def run(options: dict[str, Any], x: Array, backend: str, call: str = "") -> object:
        try:
            return signature.op.array_calls(signature, backend)[call](x, **options)
        except InvalidValueError as error:
            if not signature.is_extended:
                raise
            return str(error)  # a NaN, an axis or an option that the recipe refuses must be refused alike

    def tensor(shape: Shape, block: object) -> Array:
        whole_runs = (*shape[:-1], shape[-1] + -shape[-1] % signature.run_length)
        return _tensor(whole_runs, dtype, special=block not in ((), "tensor") and recipe.marks_not_finite)

    # One NaN would turn a whole-tensor block into zeros, and hide everything else.
    for shape, options in _placements(signature):
        x = tensor(shape, options.get("block", recipe.block))
        for call in signature.op.array_calls(signature, "numpy") if x.size < 2**16 else [""]:
            yield f"{call}shape {x.shape} {options or ''}".strip(), x, partial(run, options, call=call)

    x = tensor((19, 96), recipe.block)
    flat: dict[str, Any] = {"block": 32} if len(recipe.block) > 2 else {}
    for name, view in _views(x):
        yield name, view, partial(run, flat)
    if not recipe.marks_not_finite:
        yield "a NaN among others", _tensor(x.shape, dtype), partial(run, flat)
    other = ops.quantize(x[::-1], recipe, backend="numpy", **flat)
    scales, points = other.scales, other.zero_points
    given: list[dict[str, Any]] = [{"scales": scales}, {"scales": np.zeros_like(scales)}]
    if recipe.global_scale:
        given += [{"amax": 11.3}, {"amax": 0}, {"global_scale": 0.37}, {"scales": scales, "amax": 3}]
    if recipe.has_row_global:
        given += [{"amax": other.amax}, {"global_scale": other.global_scale}]
    if recipe.zero_point:
        given += [{"zero_points": points}, {"scales": scales, "zero_points": points}]
    for options in given:
        yield f"the caller's {' and '.join(options)}", x, partial(run, flat | options)


def _observer_cases(dtype: DType) -> Iterator[_Case]:
    def on(method: str, arguments: tuple[object, ...], x: Array, backend: str) -> object:
        return ops.run_on(backend, x, lambda b, array: getattr(b, method)(array, *arguments))

    tiny = narrow(Draws("tiny").below(2**18, 6, 40).astype(np.uint32).view(FLOAT32) * np.float32(-31), dtype)
    tensors = {f"shape {s}": _tensor(s, dtype, False) for s in ((), (0, 3), (7,), (5, 6, 7), (700, 801))}
    tensors |= dict(_views(_tensor((19, 70), dtype)))
    tensors |= {
        "subnormals": tiny,
        "zeros": narrow(np.array([[0, -0.0], [-0.0, -0.0], [0, 0]], FLOAT32), dtype),
    }
    for name, x in tensors.items():
        for keep in dict.fromkeys([(), *((axis,) for axis in range(x.ndim)), tuple(range(0, x.ndim, 2))]):
            yield f"min_max, {name}, keeping {keep}", x, partial(on, "min_max", (keep,))
        top = np.float32(1e-38 if x is tiny else 47.3)
        for bins in (
            Bins(2048, np.float32(2048), top),
            Bins(5, np.float32(1), top, True),
            Bins(2**15, top, top),
        ):
            yield f"histogram, {name}, {bins.count} bins", x, partial(on, "histogram", (bins,))
        for keep in ((), (0,), (x.ndim - 1,)):
            s = np.asarray(Draws("scales").below(64, *kept_shape(x.shape, keep)) / 4 + 1, FLOAT32)
            for scaling, out in (
                (Scaling(s, s, "integer", -128, 127, dtype.name == "float16"), dtype),
                (Scaling(s, np.ones_like(s), "integer", 0, 15), FLOAT32),
                (Scaling(s, s, "e4m3"), dtype),
                (Scaling(s, s, "none", -2.5, 3), dtype),
            ):
                label = f"scale_round_clamp, {name}, {scaling.rounding} to {scaling.high}, keeping {keep}"
                yield label, x, partial(on, "scale_round_clamp", (scaling, out))


def _parts(result: object) -> dict[str, Any]:
    if isinstance(result, QuantizedTensor):
        names = ("block", "amax", "global_scale", "scales", "zero_points", "data")
        return {name: getattr(result, name) for name in names}
    if isinstance(result, tuple):
        return {f"result {number}": part for number, part in enumerate(result, 1)}
    return {"the result": result}


def _difference(name: str, actual: Any, expected: Any) -> str | None:
    if not isinstance(expected, np.ndarray | np.generic):
        same = type(actual) is type(expected) and actual == expected
        return None if same else f"{name} is {actual!r:.80}, not {expected!r:.80}"
    got, wanted = np.asarray(to_host(actual)), np.asarray(expected)
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{name} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
    wrong = np.argwhere(bits_of(got) != bits_of(wanted))
    if not len(wrong):
        return None
    at = tuple(wrong[0].tolist())
    first = f"expected {bits_of(wanted)[at]:X}, actual {bits_of(got)[at]:X}"
    return f"{name} differs in {len(wrong)} places, first at {at}: {first}"


def _check(case: _Case, backend: str) -> Check:
    name, x, call = case
    before, expected = x.tobytes(), _parts(call(x, "numpy"))
    try:
        actual = _parts(call(x, backend))
    except Exception as error:
        return Check(name, f"raised {type(error).__name__}: {error}")
    if x.tobytes() != before:
        return Check(name, "changed its input")
    problems = (_difference(key, actual.get(key), value) for key, value in expected.items())
    return Check(name, next(filter(None, problems), None))


def layout_checks(backend: str, signature: Signature) -> list[Check]:
    """The checks of one operation of one scheme."""
    if signature.is_stochastic:  # these checks have no random operand
        return []
    cases = _cast_cases(signature) if signature.is_cast else _block_cases(signature)
    return [_check(case, backend) for case in cases]


def observer_checks(backend: str, dtype: str) -> list[Check]:
    """The checks of §5.1 to §5.3 on one input type, for those operations that the backend offers."""
    kind = type(get_backend(backend))
    left_out = tuple(name for name in _PASSES if getattr(kind, name, None) in (None, getattr(Backend, name)))
    cases = _observer_cases(float_dtype(dtype))
    return [_check(case, backend) for case in cases if not case[0].startswith(left_out)]
