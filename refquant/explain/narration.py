"""A trace in words. The reference computes each value, and this file only tells it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays import as_float_dtype
from ..errors import InvalidValueError, refuse_options, show
from ..floats import FLOAT32, FLT_MAX, Array, require_ieee_arithmetic, widen
from ..formats import Cast, Format
from ..options import check_job
from ..quantized import Job
from ..recipes import Recipe, get_scheme
from ..recipes.catalog import RecipeLike, plain_recipes
from ..recipes.checks import NOTES
from ..recipes.expressions import Call, Constant, Tree, parse, symbols, unparse
from ..reference import casts
from ..reference.blocks import evaluate, magnitudes
from ..reference.flags import cast_flags, element_flags
from ..reference.trace import Trace
from ..vectors.operations import operations_of, with_cast
from .casts import Line, cast_steps, code_text, flag_steps, number, with_bits
from .values import Value, read_value, read_values

Section = tuple[str, list[Line]]


def _input_step(value: Value) -> Line:
    how = "given as bits" if value.is_bits else f"the number {value.text} as {value.x.dtype.name}"
    return Line("", "x", f"{with_bits(value.x)}, {how}")


def _cast_sections(cast: Cast, values: Sequence[Value]) -> Iterator[Section]:
    for lane, value in enumerate(values):
        if cast.refuses_nan and np.isnan(widen(value.x)[0]):
            raise InvalidValueError(
                f"{show(value.text)} is a NaN, which {show(cast.format.name)} cannot represent (§2.5); "
                "pass --nan zero or --nan max to give it a code"
            )
        run = Trace(cast, value.x)
        steps = [_input_step(value), *cast_steps(value.x, cast, "x")]
        steps.append(Line("", "code", code_text(run["codes"][0], cast.format)))
        steps.append(Line("§1.6", "decodes to", with_bits(run["values"])))
        yield f"Lane {lane}", steps + flag_steps(cast_flags(value.x, cast), "§6.1")


def _own_clause(recipe: Recipe) -> str:
    """The clause of the plain recipe that has this arithmetic, or else that of the general recipe."""
    aside = {name: getattr(recipe, name) for name in (*NOTES, "block")}
    if not any(plain.replace(**aside) == recipe for plain in plain_recipes().values()):
        return "§3.10"
    if recipe.narrow_scale is None:
        return "§3.8"
    if recipe.global_scale:
        return "§3.7"
    return "§3.5" if recipe.scale_rounding == "toward_zero" else "§3.6"


def _operations(tree: Tree) -> list[Call]:
    """The operations of an expression in the order that they are done, each once."""
    if not isinstance(tree, Call):
        return []
    if tree.function == "exact":
        return [tree]
    return list(dict.fromkeys([*(call for part in tree.arguments for call in _operations(part)), tree]))


class _Block:
    """One block on its way through a recipe (§3.10)."""

    def __init__(self, job: Job, values: Sequence[Value]) -> None:
        self.job, self.recipe, self.values = job, job.recipe, values
        raw = np.concatenate([value.x for value in values])
        self.run, self.clause = (
            Trace(job.recipe, raw, A=job.amax, g=job.global_scale),
            _own_clause(job.recipe),
        )
        self.x, self.a, self.scale, self.S = (self.run[stage] for stage in ("x", "a", "scale", "S"))
        self.steps = self.run.steps

    def _value(self, tree: Tree, known: dict[str, Array]) -> Any:
        with np.errstate(all="ignore"):
            return evaluate(tree, self.steps.symbols | known, self.steps.dtype)

    def _operation(self, call: Call, known: dict[str, Array], name: str, clause: str) -> Line:
        result = self._value(call, known)
        if call.function == "exact":
            return Line(clause, name, f"{unparse(call)} = {number(result)}, not rounded")
        text = f"{unparse(call)} = {with_bits(result)}"
        if call.function == "nonzero" and self._value(call.arguments[0], known) == 0:
            text += f", as {unparse(call.arguments[0])} is 0"
            clause = "§3.4" if call.arguments[1] == Constant(math.inf) else clause
        return Line(clause, name, text)

    def _expression(
        self, name: str, expression: str, only: str = "", clause: str = "", **known: Array
    ) -> list[Line]:
        """Each operation of an expression, or those that depend on the symbol `only`. The last is `name`."""
        tree, clause = parse(expression), clause or self.clause
        calls = [call for call in _operations(tree) if not only or only in symbols(call)]
        if not calls:
            return [Line(clause, name, f"{unparse(tree)} = {with_bits(self._value(tree, known))}")]
        return [self._operation(call, known, name if call == tree else "", clause) for call in calls]

    def tensor(self) -> list[Line]:
        """How A and g come about: step 1, or the caller's (§3.11)."""
        recipe, job, steps = self.recipe, self.job, self.steps
        assert recipe.global_scale
        if job.global_scale is not None:
            implied = (
                self._expression("A", recipe.amax_from_global, clause="§3.11")
                if recipe.amax_from_global
                else []
            )
            return [Line("§3.11", "g", f"{with_bits(steps.g)}, as given"), *implied]
        if job.amax is None:
            origin = "the largest finite magnitude, taking this block as the whole tensor"
            found = [Line("§3.3", "A", f"{with_bits(self.run['A'])}, {origin}")]
        else:
            found = [Line("§3.11", "A", f"{with_bits(self.run['A'])}, as given")]
        if steps.value(recipe.global_scale) == steps.g:
            return found + self._expression("g", recipe.global_scale)
        fallback = Line("§3.10", "g", f"{with_bits(steps.g)}, in place of 0, infinity or NaN")
        return [*found, *self._expression("", recipe.global_scale), fallback]

    def _scale_rounding(self) -> Iterator[Line]:
        """How a finite block's amax becomes its scale: steps 2 to 4."""
        recipe, t = self.recipe, self.run["t"]
        if self.a[0] == 0:
            yield Line("§3.4", "", "a block of zeros gets no special treatment")
        yield from self._expression("t", recipe.candidates[0], a=self.a)
        if np.isnan(self.steps.value(recipe.candidates[0], a=self.a)).any():
            yield Line("§3.10", "t", "0, in place of NaN")
        if recipe.scale_cast is None:
            limited = ", limited to the largest float32" if t[0] > FLT_MAX else ""
            yield Line("§3.10", "decision", f"a float32 scale is t itself{limited}")
            return
        yield from cast_steps(t, recipe.scale_cast, "t")
        if casts.encode(t, recipe.scale_cast)[0] != self.scale[0]:
            yield Line("§3.10", "decision", f"the recipe replaces a zero scale with {number(self.S)}")

    def block(self) -> list[Line]:
        """The block's amax and scale (steps 2 to 5), and the part of step 6 that all elements share."""
        recipe, fmt, lane = self.recipe, self.recipe.narrow_scale, magnitudes(self.x).argmax()
        found = [Line("§3.2", "a", f"{with_bits(self.a)}, the largest magnitude, in lane {lane}")]
        if np.isfinite(self.a[0]):
            found += self._scale_rounding()
        else:
            found.append(Line("§3.3", "decision", "a block with a NaN or an infinity gets the NaN scale"))
        stored = f"{self.scale.view(np.uint32)[0]:08X}" if fmt is None else code_text(self.scale[0], fmt)
        power = f" = 2^{int(self.scale[0]) + fmt.emin}" if fmt and not fmt.has_zero and self.S[0] > 0 else ""
        found += [Line("", "scale", stored), Line("§1.6" if fmt else "", "S", with_bits(self.S) + power)]
        if np.isnan(self.S[0]):
            return found
        shared = (call for call in _operations(parse(recipe.element_input)) if "x" not in symbols(call))
        return found + [self._operation(call, {"S": self.S}, "", self.clause) for call in shared]

    def _element_rounding(self, x: Array, y: Array, code: Array) -> Iterator[Line]:
        """How one element becomes its code: steps 6 and 7."""
        recipe, cast = self.recipe, self.recipe.element_cast
        if np.isnan(self.S[0]):
            yield Line("§3.3", "decision", "every code of a block with the NaN scale is zero")
            return
        yield from self._expression("y", recipe.element_input, "x", x=x, S=self.S)
        if np.isnan(y[0]):
            yield Line("§3.10", "decision", "where y is NaN, the code is zero")
            return
        by_recipe = recipe.zero_sign != "keep" and int(code[0]) & ~cast.format.sign_bit == 0
        yield from cast_steps(y, cast, "y", with_sign=not by_recipe)
        if by_recipe:
            sign = "negative" if code[0] else "positive"
            yield Line("§3.10", "sign", f"with zero_sign = {recipe.zero_sign}, this zero is {sign}")

    def lane(self, lane: int) -> list[Line]:
        recipe, value = self.recipe, self.values[lane]
        x, y, code, decoded = (self.run[stage][lane : lane + 1] for stage in ("x", "y", "codes", "values"))
        found = [_input_step(value)]
        if value.x.itemsize == 8:
            found.append(Line("§3.1", "x", f"{with_bits(x)}, rounded to float32"))
        found += [*self._element_rounding(x, y, code), Line("", "code", code_text(code[0], recipe.element))]
        q, formula = casts.decode(code, recipe.element), unparse(parse(recipe.decode))
        found.append(Line("§3.9", "decodes to", f"{formula} = {with_bits(decoded)}, with q = {number(q)}"))
        return found + flag_steps(element_flags(y, recipe.element_cast), "§6.2")


def _recipe_sections(job: Job, values: Sequence[Value]) -> Iterator[Section]:
    block, element = _Block(job, values), job.recipe.element
    constants = f"Q = {number(element.max)} and P = {number(2.0**element.emax)} for {element.name} elements"
    if job.recipe.global_scale:
        yield "Tensor", block.tensor()
    yield "Block", [Line("§1.5" if element.is_integer else "§1.1", "", constants), *block.block()]
    for lane in range(len(values)):
        yield f"Lane {lane}", block.lane(lane)


def _job(recipe: Recipe, count: int, amax: str | None, global_scale: str | None) -> Job:
    size = math.prod(recipe.block) if recipe.block and -1 not in recipe.block else count
    if count > size:
        raise InvalidValueError(f"a block of {show(recipe.name)} holds {size} values, not {count}")
    given = {"amax": amax, "global_scale": global_scale}
    numbers = {name: read_value(text, FLOAT32).x.item() for name, text in given.items() if text is not None}
    if numbers and not recipe.global_scale:
        refuse_options(
            f"with {show(recipe.name)}, which has no global scale",
            {"--amax": amax, "--global-scale": global_scale},
        )
    return check_job(
        (count,), recipe, block=count, amax=numbers.get("amax"), global_scale=numbers.get("global_scale")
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
    if not (op := operations_of(found)[0]).explained:
        raise op.lacks("explanation")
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
