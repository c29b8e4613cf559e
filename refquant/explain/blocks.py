"""One block's trace in words (spec chapter 3)."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..floats import FLOAT32, FLT_MAX, Array, bits_of, narrow, widen
from ..formats import Cast, Format
from ..quantized import Job
from ..recipes import Recipe
from ..recipes.catalog import plain_recipes
from ..recipes.checks import NOTES, expressions_of
from ..recipes.expressions import Call, Constant, Tree, names_in, parse, symbols, unparse
from ..reference import casts
from ..reference.blocks import evaluate, magnitudes
from ..reference.flags import block_flags
from ..reference.trace import Trace
from .casts import Line, cast_steps, code_text, flag_steps, input_step, number, whole_steps, with_bits
from .values import Value

_STATISTICS = {
    "lo": "the least element",
    "hi": "the greatest element",
    "m": "the first element of the largest magnitude, with its sign",
}
_LISTED_LANES = 32  # whose codes and errors are shown for each candidate


def _own_clause(recipe: Recipe) -> str:
    """The clause of the plain recipe that has this arithmetic, or else that of the general recipe."""
    aside = {name: getattr(recipe, name) for name in (*NOTES, "block")}
    if not any(plain.replace(**aside) == recipe for plain in plain_recipes().values()):
        return "§3.10"
    if recipe.narrow_scale is None:
        return "§3.19" if recipe.element.is_integer or recipe.element.table else "§3.8"
    if recipe.global_scale:
        return "§3.7"
    return "§3.5" if recipe.scale_rounding == "toward_zero" else "§3.6"


def operations_of(tree: Tree) -> list[Call]:
    """The operations of an expression in the order that they are done, each once."""
    if not isinstance(tree, Call):
        return []
    if tree.function == "exact":
        return [tree]
    return list(dict.fromkeys([*(call for part in tree.arguments for call in operations_of(part)), tree]))


def stored_text(stored: Array, fmt: Format | None) -> str:
    return f"{bits_of(stored)[0]:0{2 * stored.itemsize}X}" if fmt is None else code_text(stored[0], fmt)


def _as_float(u: Array, stored: Array, noun: str, name: str, clause: str) -> Line:
    """How `u`, called `name`, becomes a scale or a zero point of the type of `stored`."""
    if stored.dtype == FLOAT32:
        limited = ", limited to the largest float32" if abs(u[0]) > FLT_MAX else ""
        return Line(clause, "decision", f"a float32 {noun} is {name} itself{limited}")
    rounded = widen(narrow(u, stored.dtype))
    how = "is rounded to nearest, ties to even, in"
    how = "is exact in" if rounded[0] == u[0] else "overflows" if np.isinf(rounded[0]) else how
    return Line("§3.14", "decision", f"{name} {how} {stored.dtype.name}: {number(rounded)}")


def _chosen(errors: Array, choice: int) -> str:
    if np.isnan(errors[choice]):
        return "as no error is below its NaN"
    return (
        "the first of those with the least error"
        if (errors == errors[choice]).sum() > 1
        else "whose error is least"
    )


class Block:
    """One block on its way through a recipe (§3.10). `start` is the number of its first lane."""

    def __init__(self, run: Trace, values: Sequence[Value], start: int) -> None:
        self.run, self.values, self.start, self.steps = run, values, start, run.steps
        self.recipe: Recipe = run.scheme
        self.clause, self.flags = _own_clause(self.recipe), block_flags(run)
        self.x, self.a, self.scale, self.S = (run[stage] for stage in ("x", "a", "scale", "S"))

    def _known(self, expression: str) -> dict[str, Array]:
        """The block's own symbols in an expression."""
        return self.run.known(expression) | {"S": self.S}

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
        known = self._known(expression) | known
        calls = [call for call in operations_of(tree) if not only or only in symbols(call)]
        if not calls:
            return [Line(clause, name, f"{unparse(tree)} = {with_bits(self._value(tree, known))}")]
        return [self._operation(call, known, name if call == tree else "", clause) for call in calls]

    def tensor(self, job: Job, several: bool) -> list[Line]:
        """How A and g come about: step 1, or the caller's (§3.11). `several` blocks were given."""
        recipe, steps = self.recipe, self.steps
        assert recipe.global_scale
        if job.global_scale is not None:
            implied = (
                self._expression("A", recipe.amax_from_global, clause="§3.11")
                if recipe.amax_from_global
                else []
            )
            return [Line("§3.11", "g", f"{with_bits(steps.g)}, as given"), *implied]
        if job.amax is None:
            clause, whole = ("§3.17", "row") if recipe.has_row_global else ("§3.3", "tensor")
            origin = f"taking {'these blocks' if several else 'this block'} as the whole {whole}"
            found = [Line(clause, "A", f"{with_bits(self.run['A'])}, the largest finite magnitude, {origin}")]
        else:
            found = [Line("§3.11", "A", f"{with_bits(self.run['A'])}, as given")]
        if steps.value(recipe.global_scale) == steps.g:
            return found + self._expression("g", recipe.global_scale)
        fallback = Line("§3.10", "g", f"{with_bits(steps.g)}, in place of 0, infinity or NaN")
        return [*found, *self._expression("", recipe.global_scale), fallback]

    def _statistics(self) -> Iterator[Line]:
        """Those of a finite block that the recipe uses, beside amax."""
        for name, words in _STATISTICS.items():
            if name not in self.recipe.quantizing_names:
                continue
            value = self.run[name]
            if name == "m" and value[0] == 0:
                yield Line("§3.13", name, f"{with_bits(value)}, in a block of zeros")
            else:
                lane = self.start + (bits_of(self.x) == bits_of(value)).argmax()
                yield Line("§3.13", name, f"{with_bits(value)}, {words}, in lane {lane}")

    def _search(self) -> Iterator[Line]:
        """Each candidate's scale, codes and error, and the choice (§3.16)."""
        recipe, errors, choice = self.recipe, self.run["errors"][:, 0], int(self.run["choice"][0])
        assert recipe.error
        formula, few = unparse(parse(recipe.error)), len(self.x) <= _LISTED_LANES
        yield Line("§3.16", "search", f"a candidate's error is the sum, lane by lane, of {formula}")
        for index, text in enumerate(recipe.candidates):
            run = self.run.candidate(index)
            gives = [f"t = {unparse(parse(text))} = {with_bits(run['t'])}", f"S = {number(run['S'])}"]
            gives += [f"z = {number(run['z'])}"] if recipe.zero_point else []
            gives += ["codes " + " ".join(code_text(code, recipe.element) for code in run["codes"])] * few
            yield Line("§3.16", "candidate", f"{index}: {'; '.join(gives)}")
            q = casts.decode(run["codes"], recipe.element)
            terms = self.steps.value(recipe.error, x=self.x, q=q, S=run["S"], **run.known(recipe.error))
            summed = f"{' + '.join(map(number, terms))} = " * (few and len(terms) > 1)
            yield Line("§3.16", "error", f"{index}: {summed}{with_bits(errors[index])}")
        yield Line("§3.16", "choice", f"candidate {choice}, {_chosen(errors, choice)}")

    def _scale_rounding(self) -> Iterator[Line]:
        """How a finite block's statistics become its scale: steps 2 to 4."""
        recipe, t = self.recipe, self.run["t"]
        if self.a[0] == 0:
            yield Line("§3.4", "", "a block of zeros gets no special treatment")
        yield from self._search() if recipe.error else ()
        text = recipe.candidates[int(self.run["choice"][0]) if recipe.error else 0]
        yield from self._expression("t", text)
        if np.isnan(self.steps.value(text, **self._known(text))).any():
            yield Line("§3.10", "t", "0, in place of NaN")
        if recipe.scale_cast is None:
            yield _as_float(t, self.scale, "scale", "t", "§3.10")
            if recipe.zero_scale and widen(narrow(t, self.scale.dtype))[0] == 0:
                epsilon = f"the epsilon of {self.scale.dtype.name}, {number(self.S)}"
                yield Line("§3.14", "decision", f"the recipe replaces a zero scale with {epsilon}")
            return
        yield from cast_steps(t, recipe.scale_cast, "t")
        if casts.encode(t, recipe.scale_cast)[0] != self.scale[0]:
            yield Line("§3.10", "decision", f"the recipe replaces a zero scale with {number(self.S)}")

    def _zero_point(self) -> Iterator[Line]:
        """How the zero point comes about, and where it is used (§3.15)."""
        recipe, stored = self.recipe, self.run["zero_point"]
        assert recipe.zero_point
        fmt = None if recipe.zero_point_format else recipe.element
        if np.isnan(self.S[0]):
            yield Line("§3.15", "decision", "under the NaN scale, the zero point comes from +0")
        else:
            yield from self._expression("u", recipe.zero_point, clause="§3.15")
            u = np.atleast_1d(self.steps.value(recipe.zero_point, **self._known(recipe.zero_point)))
            if np.isnan(u[0]):
                u = np.zeros(1, FLOAT32)
                yield Line("§3.15", "u", "0, in place of NaN")
            yield from (
                cast_steps(u, Cast(fmt), "u") if fmt else [_as_float(u, stored, "zero point", "u", "§3.15")]
            )
        yield Line("", "zero point", stored_text(stored, fmt))
        if recipe.adds_zero_point:
            use = "is added after y is rounded" if recipe.element.is_integer else "is added to y"
        elif "z" in names_in(recipe.element_input):
            use = "is a part of y, and so comes before the rounding"
        else:
            use = "is used only in decoding"
        yield Line("§3.15", "z", f"{with_bits(self.run['z'])}, which {use}")

    def _constants(self) -> Line:
        fmt, texts = self.recipe.element, [text for _, text in expressions_of(self.recipe)]
        least = f"L = {number(self.recipe.constants['L'])}, " * any("L" in names_in(text) for text in texts)
        largest = number(np.float32(fmt.max) if fmt.table else fmt.max)
        words = f"{least}Q = {largest} and P = {number(2.0**fmt.emax)} for {fmt.name} elements"
        return Line("§1.9" if fmt.table else "§1.5" if fmt.is_integer else "§1.1", "", words)

    def shared(self) -> list[Line]:
        """The block's statistics, scale and zero point, and the part of step 6 that all elements share."""
        recipe, fmt, lane = self.recipe, self.recipe.narrow_scale, self.start + magnitudes(self.x).argmax()
        found = [
            self._constants(),
            Line("§3.2", "a", f"{with_bits(self.a)}, the largest magnitude, in lane {lane}"),
        ]
        if np.isfinite(self.a[0]):
            found += [*self._statistics(), *self._scale_rounding()]
        else:
            found.append(Line("§3.3", "decision", "a block with a NaN or an infinity gets the NaN scale"))
        power = f" = 2^{int(self.scale[0]) + fmt.emin}" if fmt and not fmt.has_zero and self.S[0] > 0 else ""
        found.append(Line("", "scale", stored_text(self.scale, fmt)))
        found.append(Line("§1.6" if fmt else "", "S", with_bits(self.S) + power))
        found += self._zero_point() if recipe.zero_point else ()
        if np.isnan(self.S[0]):
            return found
        calls = (call for call in operations_of(parse(recipe.element_input)) if "x" not in symbols(call))
        known = self._known(recipe.element_input)
        return found + [self._operation(call, known, "", self.clause) for call in calls]

    def _element_rounding(self, x: Array, y: Array, code: Array) -> Iterator[Line]:
        """How one element becomes its code: steps 6 and 7."""
        recipe, cast, name = self.recipe, self.recipe.element_cast, "y"
        if np.isnan(self.S[0]):
            yield Line("§3.3", "decision", "every code of a block with the NaN scale is zero")
            return
        yield from self._expression("y", recipe.element_input, "x", x=x)
        if np.isnan(y[0]):
            yield Line("§3.10", "decision", "where y is NaN, the code is zero")
            return
        if recipe.adds_zero_point:
            term = self.steps.add_zero_point(y, np.zeros(1, FLOAT32))
            yield from [whole_steps(y, term, cast)] if cast.format.is_integer else ()
            y, name = self.steps.add_zero_point(y, self.run["z"]), "sum"
            yield Line("§3.15", name, f"{number(term)} + z = {number(y)}")
        by_recipe = recipe.zero_sign != "keep" and int(code[0]) & ~cast.format.sign_bit == 0
        yield from cast_steps(y, cast, name, with_sign=not by_recipe)
        if by_recipe:
            sign = "negative" if code[0] else "positive"
            yield Line("§3.10", "sign", f"with zero_sign = {recipe.zero_sign}, this zero is {sign}")

    def lane(self, lane: int) -> list[Line]:
        recipe, value, here = self.recipe, self.values[lane], slice(lane, lane + 1)
        x, y, code, decoded = (self.run[stage][here] for stage in ("x", "y", "codes", "values"))
        found = [input_step(value)]
        if value.x.itemsize == 8:
            found.append(Line("§3.1", "x", f"{with_bits(self.run['raw'][here])}, rounded to float32"))
        if recipe.transform:
            found.append(Line("§3.18", "x", f"{with_bits(x)}, as x'[{self.start + lane}] takes its place"))
        found += [*self._element_rounding(x, y, code), Line("", "code", code_text(code[0], recipe.element))]
        q, formula = casts.decode(code, recipe.element), unparse(parse(recipe.decode))
        found.append(Line("§3.9", "decodes to", f"{formula} = {with_bits(decoded)}, with q = {number(q)}"))
        return found + flag_steps(self.flags[here], "§6.2")
