"""One pass through a cast or a recipe, in named stages. This is the only place that chains the steps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..floats import FLOAT32, NAN, Array, DType, native_order, widen
from ..formats import Cast
from ..recipes import Recipe
from ..recipes.checks import STATISTICS
from ..recipes.expressions import names_in
from ..tiling import Shape
from . import casts
from .blocks import (
    Steps,
    block_amax,
    block_extreme,
    block_maximum,
    block_minimum,
    block_sum,
    finite_amax,
    first_least,
    row_amax,
    spread,
)
from .transform import transform

# Takes the value of a stage and the trace, and gives the value to go on with.
Hook: TypeAlias = Callable[[Any, "Trace"], Any]
Hooks: TypeAlias = Sequence[tuple[str, Hook]]
Stages: TypeAlias = Mapping[str, Callable[["Trace"], Any]]


class Trace(dict[str, Any]):
    """The stages of `x` under a scheme. Each is worked out when it is first read, and is a key from then on.

    Without `x`, give `codes`, `scale` and any `zero_point`, and read `values`.
    block: an extent for every axis; by default each row is a block. output: the type of `values`.
    hooks: pairs of a stage and a function that alters its value, which later stages then see.
    given: stages by name, to take in place of working them out, and the caller's `scales` and
    `zero_points`. None is not given.
    """

    def __init__(
        self,
        scheme: Cast | Recipe,
        x: Array | None = None,
        /,
        block: Shape | None = None,
        output: DType = FLOAT32,
        hooks: Hooks = (),
        noise: casts.Noise | None = None,
        **given: Any,
    ) -> None:
        self.scheme: Any = scheme
        self.input: Any = x
        self.block, self.output, self.hooks, self.noise, self.given = block, output, hooks, noise, given
        self.dtype: DType = FLOAT32 if x is None else native_order(x.dtype)
        self.stages: Stages = CAST_STAGES if isinstance(scheme, Cast) else RECIPE_STAGES
        self._steps: Steps | None = None
        self._spread: Array | None = None

    def __missing__(self, stage: str) -> Any:
        if (value := self.given.get(stage)) is None:
            value = self.stages[stage](self)
        for place, hook in self.hooks:
            value = hook(value, self) if place == stage else value
        self[stage] = value
        return value

    @property
    def steps(self) -> Steps:
        """The recipe's arithmetic under this trace's g and A."""
        self._steps = self._steps or Steps(self.scheme, self.dtype, self["g"], self["A"])
        return self._steps

    def scale_for(self, stage: str) -> Array:
        """S, shaped to broadcast against the elements of a stage."""
        if self._spread is None:
            self._spread = self.for_elements(self["S"], stage)
        return self._spread

    def for_elements(self, values: Array, stage: str) -> Array:
        """One value a block, shaped to broadcast against the elements of a stage."""
        return spread(values, self.block, self[stage].shape) if self.block else values

    def known(self, expression: str, stage: str | None = None) -> dict[str, Array]:
        """A block's symbols in an expression, but for S. With a stage, they are shaped for its elements."""
        found = {}
        for name in names_in(expression) & {*STATISTICS, "t", "z"}:
            value = self["S" if name == "t" and self.given.get("scales") is not None else name]  # §3.11
            found[name] = self.for_elements(value, stage) if stage else value
        return found

    def candidate(self, number: int) -> "Trace":
        """The trace in which every block takes one candidate of a search."""
        later = list(RECIPE_STAGES)[list(RECIPE_STAGES).index("t") :]
        hooks = [(stage, hook) for stage, hook in self.hooks if stage in later]
        needed = {"x", "A", "g", "a"} | (self.scheme.quantizing_names & set(STATISTICS))
        given = {stage: self[stage] for stage in needed} | {"zero_points": self.given.get("zero_points")}
        return Trace(
            self.scheme, self.input, self.block, self.output, hooks, choice=np.uint8(number), **given
        )


def _transformed(run: Trace) -> Array:
    signs = run.scheme.transform
    x: Array = transform(run["raw"], signs, run.dtype) if signs else run["raw"]
    return x


def _tensor_amax(run: Trace) -> Any:
    """A: the largest finite magnitude (§3.3), or what a given g implies (§3.11). None if there is no g."""
    if not run.scheme.global_scale:
        return None
    if run.given.get("g") is not None:
        return Steps(run.scheme, run.dtype, run["g"]).symbols["A"]
    return (row_amax if run.scheme.has_row_global else finite_amax)(run["x"])


def _error(run: Trace) -> Array:
    """The error of each block under the scale that it has."""
    text, q = run.scheme.error, casts.decode(run["codes"], run.scheme.element)
    terms = run.steps.value(text, x=run["x"], q=q, S=run.scale_for("x"), **run.known(text, "x"))
    return block_sum(terms, run.block)


def _scale_input(run: Trace) -> Array:
    """t, from the candidate that each block has chosen."""

    def t(number: int) -> Array:
        return run.steps.scale_input(
            candidate=number, **{"a": run["a"]} | run.known(run.scheme.candidates[number])
        )

    first, *others = np.unique(run["choice"]).tolist() if run.scheme.error else [0]
    found = t(first)
    for number in others:
        found = np.where(run["choice"] == number, t(number), found)
    return found


def _stored_scale(run: Trace) -> Array:
    """The cast of t or else the caller's scales (§3.11), with NaN for a block that is not finite."""
    given = run.given.get("scales")
    return run.steps.mark_not_finite(run.steps.round_scales(run["t"]) if given is None else given, run["a"])


def _marked_scale(run: Trace) -> Array:
    """S, with NaN for a block that is not finite even if the scale's format has none (§3.14)."""
    return np.where(np.isfinite(run["a"]), run["S"], NAN)


def _stored_zero_point(run: Trace) -> Array | None:
    given: Array | None = run.given.get("zero_points")
    if given is not None or not run.scheme.zero_point:
        return given
    return run.steps.zero_points(_marked_scale(run), **run.known(run.scheme.zero_point))


def _codes(run: Trace) -> Array:
    scale = run.scale_for("y") if run.scheme.marks_not_finite else run.for_elements(_marked_scale(run), "y")
    z = run.for_elements(run["z"], "y") if run.scheme.adds_zero_point else None
    return run.steps.round_elements(run["y"], scale, run.noise, z)


# §3.10 and the clauses that extend it, in order. A stage that a recipe has no use for is never worked out.
RECIPE_STAGES: Stages = {
    "raw": lambda run: widen(run.input),
    "x": _transformed,
    "A": _tensor_amax,
    "g": lambda run: Steps(run.scheme, run.dtype, amax=run["A"]).g if run.scheme.global_scale else None,
    "a": lambda run: block_amax(run["x"], run.block),
    "lo": lambda run: block_minimum(run["x"], run.block),
    "hi": lambda run: block_maximum(run["x"], run.block),
    "m": lambda run: block_extreme(run["x"], run.block),
    "errors": lambda run: np.stack([_error(run.candidate(n)) for n in range(len(run.scheme.candidates))]),
    "choice": lambda run: first_least(run["errors"]),
    "t": _scale_input,
    "scale": _stored_scale,
    "S": lambda run: run.steps.scale_values(run["scale"]),
    "zero_point": _stored_zero_point,
    "z": lambda run: run.steps.zero_point_values(run["zero_point"]) if run.scheme.zero_point else None,
    "y": lambda run: run.steps.element_input(
        run["x"], run.scale_for("x"), **run.known(run.scheme.element_input, "x")
    ),
    "codes": _codes,
    "values": lambda run: run.steps.values(
        run["codes"], run.scale_for("codes"), run.output, **run.known(run.scheme.decode, "codes")
    ),
}
# A cast rounds once, from the input's own precision (§2.1). y is the number that is rounded, as in a recipe.
CAST_STAGES: Stages = {
    "x": lambda run: run.input if run.dtype.itemsize == 8 else widen(run.input),
    "y": lambda run: run["x"],
    "codes": lambda run: casts.encode(run["y"], run.scheme, run.noise),
    "values": lambda run: casts.decode(run["codes"], run.scheme.format),
}
