"""Putting a sequence to an observer, by the names that torch.ao, pytorch-quantization and refquant use."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...compare.verdicts import TargetFailure
from ...errors import InvalidValueError, show
from ...floats import Array, float_name, widen
from ..calling import as_torch, call_guarded, kinds_of_array
from ..results import host_array
from ..targets import Target
from .schemes import ObserverScheme, Query
from .steps import Moment, Reply, Scenario, Step

_FEEDERS = ("collect", "observe", "__call__", "forward")
_CALLS = {"update": ("update",), "reset": ("reset", "reset_min_max_vals")}
CHANGED_INPUT = "changed its input"


def _member(observer: object, names: Sequence[str]) -> str | None:
    """The first that it has."""
    for name in names:
        try:
            if hasattr(observer, name):
                return name
        except Exception:  # a property that raises, which reading it will report
            return name
    return None


def _takes(function: Callable[..., Any], query: Query) -> bool:
    try:
        inspect.signature(function).bind(*query.arguments, **query.keywords)
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        pass
    return True


def _as_reply(value: object, query: Query) -> Reply:
    if query.item is not None:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise TargetFailure(f"returned {show(value)}, not (scale, zero_point)")
        value = value[query.item]
    if value is None:
        return None
    array = host_array(value, query.name)
    if not float_name(array.dtype) and array.dtype.kind not in "iu":
        raise TargetFailure(f"returned {show(value)}, not numbers")
    row = (widen(array) if array.itemsize == 2 else array).astype(np.float64).ravel()
    return row.sum(keepdims=True) if query.summed else row


class Driver:
    """One observer, and the calls that a step stands for."""

    def __init__(self, observer: Any, arrays: str = "numpy") -> None:
        self.observer, self.arrays = observer, arrays

    def _method(self, names: Sequence[str]) -> Callable[..., Any]:
        name = _member(self.observer, names)
        if name is None:
            raise TargetFailure(f"has no method {' or '.join(names)}")
        method: Callable[..., Any] = getattr(self.observer, name)
        return method

    def feed(self, batch: Array) -> None:
        given = batch if self.arrays == "numpy" else as_torch(batch, self.arrays)
        call_guarded(self._method(_FEEDERS), [given])

    def call(self, name: str) -> None:
        call_guarded(self._method(_CALLS[name]), [])

    def take(self, step: Step) -> None:
        large = step.batch() if step.repeats else None  # it is made once, and not watched
        for _ in range(step.times):
            if large is not None:
                self.feed(large)
            elif step.values is not None:
                self.feed(batch := step.batch())
                if batch.tobytes() != step.values.tobytes():
                    raise TargetFailure(CHANGED_INPUT)
            if step.then in _CALLS:
                self.call(step.then)

    def ask(self, query: Query) -> object:
        """A method that takes no arguments is taken to have the query's built in."""
        found = call_guarded(
            getattr, [self.observer, _member(self.observer, query.members) or query.members[0]]
        )
        if not callable(found):
            return found
        if (query.arguments or query.keywords) and _takes(found, query):
            return call_guarded(partial(found, **query.keywords), list(query.arguments))
        return call_guarded(found, [])

    def read(self, queries: Sequence[Query]) -> dict[str, Reply]:
        replies: dict[str, Reply] = {}
        value = None
        for query, earlier in zip(queries, [None, *queries], strict=False):
            try:
                is_second = query.item and earlier and earlier.item == 0 and value is not None
                if not is_second:  # one call gives both of a pair
                    value = None
                    value = self.ask(query)
                replies[query.name] = _as_reply(value, query)
            except TargetFailure as failure:
                replies[query.name] = failure.message
        return replies

    def run(self, scenario: Scenario, queries: Sequence[Query]) -> list[Moment]:
        """Everything is read after each step, but the slow queries only at the end and where a step asks."""
        moments, has_data = [], False
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for number, step in enumerate(scenario.steps, 1):
                moment = Moment()
                try:
                    self.take(step)
                except TargetFailure as failure:
                    moment.raised = failure.message
                has_data |= step.samples > 0 and not moment.raised
                has_data &= step.then != "reset"
                searches = scenario.searched and (step.then == "search" or number == len(scenario.steps))
                wanted = [q for q in queries if (has_data or not q.is_state) and (searches or not q.slow)]
                moment.replies = self.read(wanted)
                moments.append(moment)
        return moments


@dataclass(frozen=True)
class ObserverInterface:
    """The arrays that a target's observers take, the names of the queries that they have, and their reset."""

    arrays: str
    queries: tuple[str, ...]
    resets: bool


def _build(target: Target) -> Any:
    factory = target.load()
    try:
        with warnings.catch_warnings(action="ignore"):
            return call_guarded(factory, [])
    except TargetFailure as failure:
        hint = "it must build an observer when called with no arguments"
        raise TargetFailure(f"{failure.message}; {hint}", fatal=True) from None


def _fed_driver(target: Target, step: Step) -> Driver:
    """An observer that has had a batch, in the first kind of array that it takes."""
    failures = []
    for arrays in kinds_of_array(target.convention.arrays):
        driver = Driver(_build(target), arrays)
        problem = driver.run(Scenario("", 0, (step,)), ())[0].raised
        if problem in (None, CHANGED_INPUT):
            return driver
        failures.append(problem)
    # One that does not speak of numpy's arrays is a fault of the observer's own.
    raise TargetFailure(next((text for text in failures if "ndarray" not in text), failures[0]), fatal=True)


def find_interface(target: Target, scheme: ObserverScheme, step: Step) -> ObserverInterface:
    """What one plain batch shows."""
    first = _build(target)
    if first is None or _member(first, _FEEDERS) is None:
        raise InvalidValueError(
            f"{target.label} built {show(first)}, which has none of the methods {', '.join(_FEEDERS)}"
        )
    if first is _build(target):
        raise InvalidValueError(f"{target.label} must build a new observer at each call, not the same one")
    driver = _fed_driver(target, step)
    observer = driver.observer
    found = [query for query in scheme.queries if _member(observer, query.members)]
    if not found:
        names = dict.fromkeys(query.members[0] for query in scheme.queries)
        raise InvalidValueError(
            f"nothing can be read from {type(observer).__name__}: "
            f"for {scheme.name} it needs {' or '.join(names)}"
        )
    searches = [query for query in found if query.arguments]
    if len(searches) > 1 and not all(_takes(observer.compute_amax, query) for query in searches):
        raise InvalidValueError(
            f"{type(observer).__name__}.compute_amax does not take a method and its settings, so name the "
            f"one that it uses, as in '{scheme.name}(method=percentile, percentile=99.9)'"
        )
    refusal = driver.run(Scenario("", 0, (Step(then="reset"),)), ())[0].raised or ""
    resets = not refusal.startswith(
        ("has no method", "raised NotImplementedError")
    )  # as in torch.ao's base class
    return ObserverInterface(driver.arrays, tuple(query.name for query in found), resets)


def run_target(target: Target, arrays: str, scenario: Scenario, queries: Sequence[Query]) -> list[Moment]:
    """What a new observer of the target's answers."""
    return Driver(_build(target), arrays).run(scenario, queries)
