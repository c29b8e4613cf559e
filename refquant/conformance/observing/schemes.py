"""Which observer of chapter 5 a target is meant to be, and what is read from one."""

import ast
import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ... import observers
from ...errors import InvalidTypeError, InvalidValueError, check_choice, check_integer, show
from ...formats import Format, find_format
from ...observers.calibrators import METHODS
from ...observers.minmax import RangeObserver
from ...observers.ranges import resolve_target

# Each is a class of refquant.observers.
RANGES = ("MinMaxObserver", "MovingAverageMinMaxObserver")
OBSERVERS = (*RANGES, "HistogramObserver", "MaxCalibrator", "HistogramCalibrator", "AmaxHistory")

# A run's time and memory grow with each of these.
_MAX_AXIS = 5
_LIMITS = {"amax_history_len": 2**13, "num_bins": 2**14, "bins": 2**14}

_MAX_TEXT = 1000
_SEARCH_SETTINGS = ("method", "percentile", "stride", "start_bin")  # those of compute_amax
_EXAMPLE = "'MinMaxObserver(dtype=quint8, qscheme=per_tensor_symmetric)'"


@dataclass(frozen=True)
class Query:
    """One thing to read from an observer: the first of `members` that it has, called if it is a method."""

    name: str
    members: tuple[str, ...]
    arguments: tuple[str, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    item: int | None = None  # of a result that is a pair
    summed: bool = False
    is_state: bool = False  # it means nothing before there is data
    slow: bool = False  # a search, which takes seconds in some libraries


_EXTREMES = (Query("min_val", ("min_val",), is_state=True), Query("max_val", ("max_val",), is_state=True))
_COUNTS = ("hist", "_calib_hist")


def _qparams(slow: bool) -> tuple[Query, ...]:
    names = ("scale", "zero_point")
    return tuple(Query(name, ("calculate_qparams",), item=i, slow=slow) for i, name in enumerate(names))


def _written(value: object) -> str:
    value = value.name if isinstance(value, Format) else value
    return json.dumps(value) if isinstance(value, str) and not value.isidentifier() else str(value)


@dataclass(frozen=True)
class ObserverScheme:
    """A class of `refquant.observers`, and the settings that the user gave."""

    name: str
    given: Mapping[str, Any] = field(default_factory=dict)

    def describe(self) -> str:
        """As `parse_scheme` reads it."""
        settings = ", ".join(f"{key}={_written(value)}" for key, value in self.given.items())
        return f"{self.name}({settings})" if settings else self.name

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every setting that it has, with the defaults for those not given."""
        parameters = inspect.signature(getattr(observers, self.name)).parameters
        defaults = {key: parameter.default for key, parameter in parameters.items() if key != "backend"}
        return defaults | dict.fromkeys(_SEARCH_SETTINGS if self.has_grid else ()) | dict(self.given)

    def with_settings(self, **settings: Any) -> "ObserverScheme":
        return ObserverScheme(self.name, {**self.given, **settings})

    def build(self) -> Any:
        """A new observer of ours."""
        settings = {key: value for key, value in self.given.items() if key not in _SEARCH_SETTINGS}
        return getattr(observers, self.name)(**settings, backend="numpy")

    @property
    def has_grid(self) -> bool:
        """Whether it counts |x| on a grid that grows (§5.8, §5.9)."""
        return self.name == "HistogramCalibrator"

    @property
    def counts(self) -> bool:
        """Whether it keeps a histogram of either kind."""
        return self.has_grid or self.name == "HistogramObserver"

    @property
    def has_updates(self) -> bool:
        """Whether its batches come in steps, each ended by `update` (§5.7)."""
        return self.name == "AmaxHistory"

    @property
    def rounds_zero_point(self) -> bool:
        """Whether its zero point is rounded from the extremes themselves (§5.5)."""
        is_affine = self.name in RANGES and self.settings["qscheme"].endswith("affine")
        return is_affine and not isinstance(self.build()._target, Format)

    @property
    def kept_axes(self) -> tuple[int, ...]:
        """The axes of a batch whose indices have statistics of their own."""
        if str(self.settings.get("qscheme")).startswith("per_channel"):
            return (self.settings["ch_axis"],)
        axis = self.settings.get("axis")
        return () if axis is None else tuple(axis) if isinstance(axis, tuple | list) else (axis,)

    @cached_property
    def queries(self) -> tuple[Query, ...]:
        """In the order in which they are worked out, so that the first wrong one is the one to show."""
        if self.name in RANGES:
            return (*_EXTREMES, *_qparams(slow=False))
        if self.counts and not self.has_grid:
            return (*_EXTREMES, Query("histogram", ("histogram",), is_state=True), *_qparams(slow=True))
        if self.has_updates:
            return (Query("scale", ("scale",)),)
        if not self.has_grid:
            return (Query("amax", ("compute_amax",)),)
        return (
            Query("samples", _COUNTS, summed=True, is_state=True),
            Query("hist", _COUNTS, is_state=True),
            Query("edges", ("edges", "_calib_bin_edges"), is_state=True),
            *self._searches(),
        )

    def _searches(self) -> list[Query]:
        """The method that was named. Or else each that suits `num_bits`, with three percentiles."""
        given, found = self.given, []
        is_integer = isinstance(self.settings["num_bits"], int)
        usual = ("percentile", "entropy", "mse") if is_integer else ("percentile", "mse")
        for method in [given["method"]] if "method" in given else usual:
            keys = ("percentile",) if method == "percentile" else ("stride", "start_bin")
            keywords = {key: given[key] for key in keys if key in given}
            slow = method != "percentile"
            found.append(Query(f"{method} amax", ("compute_amax",), (method,), keywords, slow=slow))
        for share in () if given.keys() & {"method", "percentile"} else (50, 90):
            name = f"percentile {share} amax"
            found.append(Query(name, ("compute_amax",), ("percentile",), {"percentile": share}))
        return found


def _value(node: ast.expr) -> object:
    """A literal. A bare name stands for its text, and so does torch.NAME."""
    if isinstance(node, ast.Name | ast.Attribute):
        return ast.unparse(node).removeprefix("torch.")
    value = ast.literal_eval(node)
    return value.removeprefix("torch.") if isinstance(value, str) else value


def _parse(text: str) -> tuple[str, dict[str, object]]:
    """The text is read as a call, and never run."""
    try:
        match ast.parse(text.strip(), mode="eval").body if len(text) <= _MAX_TEXT else None:
            case ast.Name(name):
                return name, {}
            case ast.Call(ast.Name(name), [], keywords):
                settings = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
                if len(settings) == len(keywords):
                    return name, settings
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        pass
    raise InvalidValueError(
        f"scheme {show(text)} is not an observer's name with settings by keyword, each once, as in {_EXAMPLE}"
    )


def _setting_of(observer: object, key: str, default: object) -> object:
    """An observer keeps each argument under its name, which may be private, or else has no use for it."""
    value = getattr(observer, key, getattr(observer, f"_{key}", default))
    if isinstance(value, Format) and find_format(value.name) == value:
        return value.name
    return value.item() if isinstance(value, np.ndarray) else value


def _read(observer: Any) -> tuple[str, dict[str, object]]:
    """The class of one of our observers, and its settings where they are not the defaults."""
    name = type(observer).__name__
    if name not in OBSERVERS or type(observer) is not getattr(observers, name):
        raise InvalidTypeError(
            f"an observer's scheme is text such as {_EXAMPLE}, or an instance of one of refquant's classes "
            f"{', '.join(OBSERVERS)}, not {show(observer)}"
        )
    defaults = ObserverScheme(name).settings
    found = {key: _setting_of(observer, key, default) for key, default in defaults.items()}
    if isinstance(observer, RangeObserver):  # it has a range even if it was given none, and has reduced it
        found["reduce_range"] = False
        with suppress(InvalidValueError):
            target = resolve_target(observer.dtype, observer.qscheme, None, None, observer.reduce_range)
            if target == observer._target:
                found |= {"quant_min": None, "quant_max": None, "reduce_range": observer.reduce_range}
    return name, {key: value for key, value in found.items() if value != defaults[key]}


def parse_scheme(meant: object) -> ObserverScheme:
    """The scheme that a user's words stand for, or an observer's settings. Our own observer judges those."""
    name, given = _parse(meant) if isinstance(meant, str) else _read(meant)
    known = ObserverScheme(check_choice("observer", name, OBSERVERS)).settings
    for key in given:
        check_choice(f"setting of {name}", key, known)
    if "method" in given:
        method = check_choice("method", given["method"], METHODS)
        for key in given.keys() & ({"stride", "start_bin"} if method == "percentile" else {"percentile"}):
            raise InvalidValueError(f"{key} has no use with method={method}")
    scheme = ObserverScheme(name, given)
    observer = scheme.build()
    for axis in scheme.kept_axes:
        check_integer("an axis", axis, -_MAX_AXIS, _MAX_AXIS)
    for key in given.keys() & _LIMITS:
        check_integer(key, given[key], 1, _LIMITS[key])
    if scheme.has_grid:
        observer.collect(np.ones(1, np.float32))
        for query in scheme.queries:
            if query.arguments:
                observer.compute_amax(*query.arguments, **query.keywords)
    return scheme
