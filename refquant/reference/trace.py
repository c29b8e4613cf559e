"""One pass through a cast or a recipe, in named stages. This is the only place that chains the steps."""

from collections.abc import Callable, Mapping, Sequence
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


class Trace(dict[str, Any]):
    """The stages of `x` under a scheme. Each is worked out when it is first read, and is a key from then on.

    Without `x`, give `codes` and `scale`, and read `values`.
    block: an extent for every axis; by default each row is a block. output: the type of `values`.
    hooks: pairs of a stage and a function that alters its value, which later stages then see.
    given: stages by name, to take in place of working them out, and the caller's `scales`. None is not given.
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
            self._spread = spread(self["S"], self.block, self[stage].shape) if self.block else self["S"]
        return self._spread


def _tensor_amax(run: Trace) -> Any:
    """A: the largest finite magnitude (§3.3), or what a given g implies (§3.11). None if there is no g."""
    if not run.scheme.global_scale:
        return None
    return (
        Steps(run.scheme, run.dtype, run["g"]).symbols["A"]
        if run.given.get("g") is not None
        else finite_amax(run["x"])
    )


def _stored_scale(run: Trace) -> Array:
    """The cast of t or else the caller's scales (§3.11), with NaN for a block that is not finite."""
    given = run.given.get("scales")
    return run.steps.mark_not_finite(run.steps.round_scales(run["t"]) if given is None else given, run["a"])


# §3.10, in order.
RECIPE_STAGES: Stages = {
    "x": lambda run: widen(run.input),
    "A": _tensor_amax,
    "g": lambda run: Steps(run.scheme, run.dtype, amax=run["A"]).g if run.scheme.global_scale else None,
    "a": lambda run: block_amax(run["x"], run.block),
    "t": lambda run: run.steps.scale_input(run["a"]),
    "scale": _stored_scale,
    "S": lambda run: run.steps.scale_values(run["scale"]),
    "y": lambda run: run.steps.element_input(run["x"], run.scale_for("x")),
    "codes": lambda run: run.steps.round_elements(run["y"], run.scale_for("y"), run.noise),
    "values": lambda run: run.steps.values(run["codes"], run.scale_for("codes"), run.output),
}
# A cast rounds once, from the input's own precision (§2.1). y is the number that is rounded, as in a recipe.
CAST_STAGES: Stages = {
    "x": lambda run: run.input if run.dtype.itemsize == 8 else widen(run.input),
    "y": lambda run: run["x"],
    "codes": lambda run: casts.encode(run["y"], run.scheme, run.noise),
    "values": lambda run: casts.decode(run["codes"], run.scheme.format),
}
