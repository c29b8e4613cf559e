"""One pass through a cast or a recipe, in named stages. This is the only place that chains the steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from ..floats import FLOAT32, Array, DType, native_order, widen
from ..formats import Cast
from ..recipes import Recipe
from ..tiling import Shape
from . import casts
from .blocks import Steps, block_amax, finite_amax, spread

# Takes the value of a stage and the trace, and gives the value to go on with.
Hook: TypeAlias = Callable[[Any, "Trace"], Any]
Hooks: TypeAlias = Sequence[tuple[str, Hook]]
Stages: TypeAlias = Mapping[str, Callable[["Trace"], Any]]


def _tensor_amax(run: "Trace") -> Any:
    """A: the largest finite magnitude (§3.3), or what a given g implies (§3.11). None if there is no g."""
    if not run.scheme.global_scale:
        return None
    return Steps(run.scheme, run.dtype, run["g"]).symbols["A"] if "g" in run.given else finite_amax(run["x"])


def _stored_scale(run: "Trace") -> Array:
    """The cast of t or else the caller's scales (§3.11), with NaN for a block that is not finite."""
    scales = run.given["scales"] if "scales" in run.given else run.steps.round_scales(run["t"])
    return run.steps.mark_not_finite(scales, run["a"])


# §3.10, in order.
RECIPE_STAGES: Stages = {
    "x": lambda run: widen(run.given["input"]),
    "A": _tensor_amax,
    "g": lambda run: Steps(run.scheme, run.dtype, amax=run["A"]).g if run.scheme.global_scale else None,
    "a": lambda run: block_amax(run["x"], run.block),
    "t": lambda run: run.steps.scale_input(run["a"]),
    "scale": _stored_scale,
    "S": lambda run: run.steps.scale_values(run["scale"]),
    "y": lambda run: run.steps.element_input(run["x"], run.element_scales),
    "codes": lambda run: run.steps.round_elements(run["y"], run.element_scales, run.noise),
    "values": lambda run: run.steps.values(run["codes"], run.element_scales, run.output),
}
# A cast rounds once, from the input's own precision (§2.1). y is the number that is rounded, as in a recipe.
CAST_STAGES: Stages = {
    "x": lambda run: run.given["input"] if run.dtype.itemsize == 8 else widen(run.given["input"]),
    "y": lambda run: run["x"],
    "codes": lambda run: casts.encode(run["y"], run.scheme, run.noise),
    "values": lambda run: casts.decode(run["codes"], run.scheme.format),
}


@dataclass
class Trace:
    """`run[stage]` is that stage's value, worked out when first read. `found` holds those read so far."""

    scheme: Any  # a Cast or a Recipe
    given: dict[str, Any]
    dtype: DType
    output: DType
    block: Shape | None
    hooks: Hooks
    noise: casts.Noise | None

    def __post_init__(self) -> None:
        self.stages = CAST_STAGES if isinstance(self.scheme, Cast) else RECIPE_STAGES
        self.found: dict[str, Any] = {}

    def __getitem__(self, stage: str) -> Any:
        if stage not in self.found:
            value = self.given[stage] if stage in self.given else self.stages[stage](self)
            for place, hook in self.hooks:
                value = hook(value, self) if place == stage else value
            self.found[stage] = value
        return self.found[stage]

    @cached_property
    def steps(self) -> Steps:
        """The recipe's arithmetic under this trace's g and A."""
        return Steps(self.scheme, self.dtype, self["g"], self["A"])

    @cached_property
    def element_scales(self) -> Array:
        """S, shaped to broadcast against the elements."""
        elements = self.given["input" if "input" in self.given else "codes"]
        scales: Array = self["S"]
        return scales if self.block is None else spread(scales, self.block, elements.shape)


def trace(
    scheme: Cast | Recipe,
    x: Array | None = None,
    /,
    *,
    block: Shape | None = None,
    output: DType = FLOAT32,
    hooks: Hooks = (),
    noise: casts.Noise | None = None,
    **given: Any,
) -> Trace:
    """The stages of `x` under a scheme. Without `x`, give `codes` and `scale`, and read `values`.

    block: an extent for every axis; by default each row is a block. output: the type of `values`.
    given: stages by name, to take in place of working them out, and the caller's `scales`. None is not given.
    hooks: pairs of a stage and a function that alters its value, which later stages then see.
    """
    known = {name: value for name, value in (given | {"input": x}).items() if value is not None}
    return Trace(scheme, known, FLOAT32 if x is None else native_order(x.dtype), output, block, hooks, noise)
