"""Calling a Python function on a batch. docs/conformance.md has the conventions."""

import dataclasses
import importlib
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..compare.verdicts import TargetFailure
from ..errors import InvalidValueError, RefquantError, check_choice, show
from ..floats import FLOAT32, Array, Arrays, bits_of
from ..layout import PACKING, SWIZZLE, Layout, get_layout, swizzle
from ..layout.packing import pack_rows, unpack_rows
from ..quantized import as_rows, as_scalar
from ..vectors.batch import Batch
from ..vectors.signature import Field, Signature
from ..vectors.stream import batches
from .grid import Grid
from .results import as_packed, as_patterns, host_array, in_shape, is_packed, is_swizzled, without_words

ARRAYS = ("auto", "numpy", "torch", "torch-cuda")

# Ways for a tensor to lie in memory. Each gives a view with the same elements.
VIEWS: dict[str, Callable[[Array], Array]] = {
    "transposed": np.asfortranarray,
    "with padded rows": lambda x: np.concatenate([x, x[..., [0, -1, 0]]], axis=-1)[..., :-3],
    "with a step between elements": lambda x: x.repeat(2, axis=-1)[..., ::2],
    "at an offset of one element": lambda x: np.append(x.flat[:1], x)[1:].reshape(x.shape),
}


@dataclass(frozen=True)
class Convention:
    """How a function takes its arguments and gives its results, where its op leaves that open.

    code_layout, scale_layout: those that the user named, which its results must then be in.
    """

    arrays: str = "auto"
    packed: bool = False
    swizzled: bool = False
    pass_global_scale: bool = False
    code_layout: Layout | None = None
    scale_layout: Layout | None = None

    def __post_init__(self) -> None:
        check_choice("kind of array", self.arrays, ARRAYS)

    def in_layouts(self, codes: Layout | None, scales: Layout | None) -> "Convention":
        flags: dict[str, Any] = {
            "packed": self.packed or bool(codes),
            "swizzled": self.swizzled or bool(scales),
        }
        return dataclasses.replace(self, code_layout=codes, scale_layout=scales, **flags)

    @property
    def packing(self) -> Layout:
        return get_layout(self.code_layout or PACKING)

    @property
    def swizzling(self) -> Layout:
        return get_layout(self.scale_layout or SWIZZLE)

    @property
    def code_run(self) -> int | None:
        """What the length of a row must be a multiple of, if its codes are packed."""
        return self.packing.tile[1] if self.packed else None

    def arguments(self, signature: Signature) -> tuple[Field, ...]:
        wanted = [field.name for field in signature.op.arguments(signature)]
        wanted += ["global"] * self.pass_global_scale
        return tuple(field for field in signature.operands if field.name in wanted)

    def check(self, signature: Signature) -> None:
        """Refuse an option that this signature has no use for."""
        fields = (*signature.operands, *signature.results)
        narrow_codes = any(f.name == "codes" and f.bits < 8 for f in fields)
        plain = len(signature.shape) <= 2 and not signature.op.multiplies
        scale_bytes = plain and any(f.holds_scales and f.bits <= 8 for f in fields)
        uses = {
            "--pass-global-scale": (self.pass_global_scale, "global" in signature.fields),
            "a layout of codes": (bool(self.code_layout), narrow_codes and not signature.op.multiplies),
            "a layout of scales": (bool(self.scale_layout), scale_bytes),
            "--packed": (self.packed, narrow_codes),
            "--swizzled": (self.swizzled, scale_bytes),
        }
        for name, (given, has_use) in uses.items():
            if given and not has_use:
                raise InvalidValueError(f"{name} has no use with {signature.describe()}")
        if self.code_layout:  # a call may be of one vector
            length = self.code_layout.tile[1] if signature.is_flat else signature.shape[-1]
            self.code_layout.check_row(length, signature.fields["codes"].bits)


def as_torch(array: Array, arrays: str) -> Any:
    """A tensor with the array's strides. On the CPU it shares the array's memory."""
    base = np.ravel(array if array.base is None else array.base, "K").view(array.dtype)
    try:
        torch = importlib.import_module("torch")
        flat = torch.from_numpy(base.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
        flat = flat.cuda() if arrays == "torch-cuda" else flat
    except (ImportError, RuntimeError, AssertionError) as error:
        raise InvalidValueError(f"cannot make the tensors for --arrays {arrays}: {error}") from None
    offset = (array.ctypes.data - base.ctypes.data) // array.itemsize
    return flat.as_strided(array.shape, [stride // array.itemsize for stride in array.strides], offset)


def _argument(batch: Batch, field: Field, grid: Grid, convention: Convention) -> Any:
    lanes = batch.typed(field.name)
    if convention.packed and field.name == "codes":
        array = pack_rows(grid.tensor(field, lanes), field.bits, convention.packing)
    elif convention.arrays.startswith("torch") and field.kind is None and field.bits > 8:
        array = grid.tensor(
            field, lanes.astype(np.int64)
        )  # torch can do next to nothing with uint16 or uint32
    else:
        array = grid.tensor(field, lanes)
    if convention.swizzled and field.holds_scales:
        array = swizzle(array, layout=convention.swizzling)
    elif grid.view and field.per != "tensor":
        array = VIEWS[grid.view](array)
    return as_torch(np.asarray(array), convention.arrays) if convention.arrays.startswith("torch") else array


def _contents(argument: object) -> object:
    array = host_array(argument, "an argument")
    return array.shape, array.dtype, array.tobytes()


def _place(error: BaseException) -> str:
    """The last line that ran in the called function's own file."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f", at {Path(own[-1].filename).name} line {own[-1].lineno}" if own else ""


def call_guarded(function: Callable[..., Any], arguments: list[Any]) -> Any:
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        raise TargetFailure(f"raised {type(error).__name__}: {str(error)[:300]}{_place(error)}") from None


def _call(function: Callable[..., Any], batch: Batch, grid: Grid, convention: Convention) -> list[Any]:
    """The function's results as they come, if there are as many as it must give."""
    signature = batch.signature
    arguments = [_argument(batch, field, grid, convention) for field in convention.arguments(signature)]
    watched = arguments if grid.repeats == 1 else []  # a huge tensor is not copied
    before = list(map(_contents, watched))
    # Memory that the function allocates and does not write should not happen to hold zeros.
    litter = [np.full(f.lanes, 0xA5, np.uint8) for f in signature.results * 4 if f.per == "vector"]
    del litter
    result = call_guarded(function, arguments)
    if list(map(_contents, watched)) != before:
        raise TargetFailure("changed its input")
    names, extra = [field.name for field in signature.results], signature.op.may_return_global
    values = [result] if len(names) + extra == 1 else result
    if not isinstance(values, tuple | list) or not len(names) <= len(values) <= len(names) + extra:
        wanted = ", ".join(names)
        also = f" or ({wanted}, global_scale)" if extra else ""
        raise TargetFailure(f"returned {show(result)}, not ({wanted}){also}")
    return list(values)


def _global_scale(value: object, batch: Batch, grid: Grid) -> Array:
    if not batch.signature.has_global:
        raise TargetFailure(f"returned a global scale, but {show(batch.signature.name)} has none")
    try:
        if batch.signature.has_row_global:  # of the last repeat
            rows = as_rows(host_array(value, "global_scale"), "global_scale", (grid.down * grid.repeats, 1))
            return bits_of(rows[-grid.down :].repeat(grid.across, axis=0))
        return bits_of(np.full((len(batch), 1), as_scalar(host_array(value, "global_scale"), "global_scale")))
    except RefquantError as error:
        raise TargetFailure(f"returned a wrong shape or dtype: {error}") from None


def _lanes(array: Array, batch: Batch, field: Field, grid: Grid, untyped: bool) -> Array:
    """One repeat of a result, as the batch holds it."""
    (patterns, off_grid), expected = as_patterns(array, field, untyped), batch.data[field.name]
    lanes = grid.lanes(field, patterns, expected)
    if off_grid is None or not off_grid.any():
        return lanes
    off = grid.lanes(field, off_grid, np.zeros(expected.shape, bool))
    # Where a block is not finite, any result is allowed, so one that has no code only has to differ.
    if (counted := off & ~batch.tagged(*batch.signature.op.open_tags)[:, None]).any():
        stray = grid.lanes(field, array, np.zeros(expected.shape, array.dtype))[counted][0]
        name = getattr(field.kind, "name", "")
        raise TargetFailure(f"returned {stray} among the {field.name}, which is not a value of {name}")
    return np.where(off, expected ^ 1, lanes)


def _result(value: object, batch: Batch, field: Field, grid: Grid, convention: Convention) -> Array:
    """Each lane of a result, from the first repeat in which it is not as expected."""
    array, found = host_array(value, field.name), batch.data[field.name]
    shape, swizzled = grid.shape(field), convention.swizzling if convention.swizzled else None
    if batch.signature.layout:
        array = without_words(value, array, batch.signature.layout, batch.signature.shape)
    elif swizzled and field.holds_scales:
        array = without_words(value, array, swizzled, shape)
    elif convention.code_layout and field.name == "codes":
        array = as_packed(array, field, shape)
    array, packed = in_shape(array, field, shape, convention.packed, swizzled)
    length = dataclasses.replace(grid, repeats=1).shape(field)[-1]
    for part in grid.periods(field, array):
        plain = unpack_rows(part.view(np.uint8), field.bits, length, convention.packing) if packed else part
        lanes = _lanes(plain, batch, field, grid, untyped=not hasattr(value, "dtype"))
        found = np.where(found == batch.data[field.name], lanes, found)
    return found


def answer(
    function: Callable[..., Any], batch: Batch, convention: Convention | None = None, grid: Grid | None = None
) -> Arrays:
    """What `function` gives for a batch, as unsigned patterns."""
    signature, convention, count = batch.signature, convention or Convention(), len(batch)
    if not signature.stacks and count > 1 and grid is None:
        each = [answer(function, batch.take(slice(row, row + 1)), convention) for row in range(count)]
        return {k: np.concatenate([one[k] for one in each]) for k in each[0] if all(k in one for one in each)}
    unit = math.lcm(8, convention.code_run or 1)  # codes fill whole bytes, and whole runs
    if convention.packed and signature.is_flat and count % unit and grid is None:
        padded = answer(function, batch.take(np.arange(count + -count % unit) % count), convention)
        return {name: patterns[:count] for name, patterns in padded.items()}
    grid = grid or Grid.of(batch)
    values = _call(function, batch, grid, convention)
    pairs = zip(signature.results, values, strict=False)
    found = {field.name: _result(value, batch, field, grid, convention) for field, value in pairs}
    if len(values) > len(found) and values[-1] is not None:
        found["global"] = _global_scale(values[-1], batch, grid)
    return found


def kinds_of_array(given: str) -> Iterator[str]:
    """Those to try in turn. torch is looked for late, as a function may import it only when called."""
    yield "numpy" if given == "auto" else given
    if given == "auto" and (torch := sys.modules.get("torch")):
        yield "torch"
        if torch.cuda.is_available():
            yield "torch-cuda"


def find_convention(
    function: Callable[..., Any], signature: Signature, given: Convention
) -> tuple[Signature, Convention]:
    """What one small call shows: the arrays that the function takes, and the form of its results.

    If the call fails, the run's own calls say why.
    """
    down, across = (3, 5) if signature.has_closed_block and not signature.is_cast else (16, 1)
    down = math.lcm(down, given.code_run or 1) if signature.is_flat else down
    grid = Grid(signature, down, across) if signature.stacks else Grid(signature, 1)
    first = next(batch for batch in batches(signature, "smoke") if not batch.tagged("nan", "infinity").any())
    batch, likeliest = first.take(np.arange(grid.down * grid.across) % len(first)), None
    for arrays in kinds_of_array(given.arrays):
        convention = dataclasses.replace(given, arrays=arrays)
        try:
            found = zip(signature.results, _call(function, batch, grid, convention), strict=False)
            results = [(host_array(value, field.name), field, grid.shape(field)) for field, value in found]
        except TargetFailure as failure:
            if "ndarray" not in failure.message:  # it has a fault of its own, which the report should name
                likeliest = likeliest or convention
            continue
        if signature.op.may_widen and signature.dtype != "float32" and results[0][0].dtype == FLOAT32:
            signature = dataclasses.replace(signature, output="float32")
        packed = given.packed or any(is_packed(*result) for result in results)
        swizzled = given.swizzled or any(is_swizzled(*result) for result in results)
        return signature, dataclasses.replace(convention, packed=packed, swizzled=swizzled)
    return signature, likeliest or given
