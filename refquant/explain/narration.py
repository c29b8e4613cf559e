"""A trace in words. The reference computes each value, and this file only tells it."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..arrays import as_float_dtype
from ..errors import InvalidValueError, refuse_options, show
from ..floats import FLOAT32, require_ieee_arithmetic, widen
from ..formats import Cast, Format
from ..options import check_finite, check_job
from ..quantized import Job
from ..recipes import Recipe, get_scheme
from ..recipes.catalog import RecipeLike, with_cast
from ..reference.flags import cast_flags
from ..reference.trace import Trace
from ..reference.transform import transform
from .blocks import Block
from .casts import Line, cast_steps, code_text, flag_steps, input_step, with_bits
from .values import Value, read_value, read_values

Section = tuple[str, list[Line]]


def _cast_sections(cast: Cast, values: Sequence[Value]) -> Iterator[Section]:
    for lane, value in enumerate(values):
        if cast.refuses_nan and np.isnan(widen(value.x)[0]):
            raise InvalidValueError(
                f"{show(value.text)} is a NaN, which {show(cast.format.name)} cannot represent (§2.5); "
                "pass --nan zero or --nan max to give it a code"
            )
        run = Trace(cast, value.x)
        steps = [input_step(value), *cast_steps(value.x, cast, "x")]
        steps.append(Line("", "code", code_text(run["codes"][0], cast.format)))
        steps.append(Line("§1.9" if cast.format.table else "§1.6", "decodes to", with_bits(run["values"])))
        yield f"Lane {lane}", steps + flag_steps(cast_flags(value.x, cast), "§6.1")


def _transform(recipe: Recipe, run: Trace) -> list[Line]:
    """What each lane holds after the transform (§3.18)."""
    assert recipe.transform
    size, halvings = len(recipe.transform), len(recipe.transform).bit_length() - 1
    factor = f", times {with_bits(np.sqrt(np.float32(0.5)))}" * (halvings % 2)
    formula = f"the exact sum of x[i] * s[i] * (-1)^popcount(i AND j), over {2 ** (halvings // 2)}{factor}"
    found = [
        Line("§3.18", "s", f"{recipe.transform}, for each run of {size}"),
        Line("§3.18", "x'[j]", formula),
    ]
    for lane, (wide, x) in enumerate(
        zip(transform(run["raw"], recipe.transform, FLOAT32), run["x"], strict=True)
    ):
        text = with_bits(x) + ", as its run has a NaN or an infinity" * bool(np.isnan(x))
        by_w = f"{with_bits(wide)}, which w rounds to " * bool(wide != x and not np.isnan(x))
        found.append(Line("§3.18", f"x'[{lane}]", by_w + text))
    return found


def _recipe_sections(job: Job, values: Sequence[Value]) -> Iterator[Section]:
    """One block, or as many as a run of the recipe's transform takes."""
    recipe, size, raw = job.recipe, job.block[0], np.concatenate([value.x for value in values])
    check_finite(raw, recipe)
    whole = Trace(recipe, raw, A=job.amax, g=job.global_scale)
    if recipe.transform:
        yield "Transform", _transform(recipe, whole)
    for start in range(0, len(values), size):
        lanes = slice(start, start + size)
        run = Trace(recipe, raw[lanes], x=whole["x"][lanes], A=whole["A"], g=job.global_scale)
        block = Block(run, values[lanes], start)
        if recipe.global_scale and not start:
            yield "Row" if recipe.has_row_global else "Tensor", block.tensor(job, len(values) > size)
        yield f"Block {start // size}" if len(values) > size else "Block", block.shared()
        for lane in range(len(block.values)):
            yield f"Lane {start + lane}", block.lane(lane)


def _job(recipe: Recipe, count: int, amax: str | None, global_scale: str | None) -> Job:
    size = math.prod(recipe.block) if recipe.block and -1 not in recipe.block else count
    if count > math.lcm(size, len(recipe.transform or "+")):
        raise InvalidValueError(f"a block of {show(recipe.name)} holds {size} values, not {count}")
    if recipe.transform and count % len(recipe.transform):
        raise InvalidValueError(
            f"the transform of {show(recipe.name)} takes runs of {len(recipe.transform)} values, "
            f"so it cannot take {count}"
        )
    given = {"amax": amax, "global_scale": global_scale}
    numbers = {name: read_value(text, FLOAT32).x.item() for name, text in given.items() if text is not None}
    if numbers and not recipe.global_scale:
        refuse_options(
            f"with {show(recipe.name)}, which has no global scale",
            {"--amax": amax, "--global-scale": global_scale},
        )
    return check_job(
        (count,),
        recipe,
        block=min(count, size),
        amax=numbers.get("amax"),
        global_scale=numbers.get("global_scale"),
    )


def as_lines(heading: str, sections: Iterable[Section]) -> list[str]:
    lines = [heading]
    for title, steps in sections:
        lines += ["", title, *(f"  {step.clause:<6} {step.name:<11} {step.text}" for step in steps)]
    return lines


def explain(
    scheme: RecipeLike | Format,
    words: Sequence[str],
    *,
    dtype: object = "float32",
    bits: bool = False,
    rounding: str | None = None,
    saturate: bool | None = None,
    nan: str | None = None,
    amax: str | None = None,
    global_scale: str | None = None,
) -> list[str]:
    """The lines that explain the cast of each of `words`, or their quantization as one block."""
    require_ieee_arithmetic()
    if isinstance(scheme := get_scheme(scheme), Recipe):
        refuse_options("with a recipe, as §3.3 applies", {"--nan": nan})
    found = with_cast(scheme, rounding=rounding, saturate=saturate, nan=nan)
    input_type = as_float_dtype(dtype, "the input type")
    values = read_values(words, input_type, bits)
    if isinstance(found, Cast):
        refuse_options(
            f"with the format {show(found.format.name)}", {"--amax": amax, "--global-scale": global_scale}
        )
        name, cast, sections = found.format.name, found, _cast_sections(found, values)
    else:
        job = _job(found, len(values), amax, global_scale)
        name, cast, sections = found.name, found.element_cast, _recipe_sections(job, values)
    if cast.rounding == "stochastic":
        raise InvalidValueError("stochastic rounding has no one result to explain; choose another --rounding")
    saturating = "saturating" if cast.saturate else "not saturating"
    return as_lines(f"{name} from {input_type.name} ({cast.rounding}, {saturating})", sections)
