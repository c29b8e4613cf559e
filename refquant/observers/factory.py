"""What `with_args` and `with_callable_args` return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ..errors import InvalidTypeError, show

_Built = TypeVar("_Built")


@dataclass(frozen=True, eq=False)
class Factory(Generic[_Built]):
    """Builds a new observer at each call. A keyword of the call wins, then the latest link of the chain."""

    build: Callable[..., _Built]
    values: Mapping[str, Any] = field(default_factory=dict)
    makers: Mapping[str, Callable[[], Any]] = field(default_factory=dict)

    def __call__(self, *arguments: Any, **keywords: Any) -> _Built:
        made = {name: make() for name, make in self.makers.items() if name not in keywords}
        return self.build(*arguments, **{**self.values, **made, **keywords})

    def with_args(self, **values: Any) -> "Factory[_Built]":
        """A factory that also passes these keywords."""
        makers = {name: make for name, make in self.makers.items() if name not in values}
        return Factory(self.build, {**self.values, **values}, makers)

    def with_callable_args(self, **makers: Callable[[], Any]) -> "Factory[_Built]":
        """A factory that also calls these functions at each build, and passes their results."""
        for name, make in makers.items():
            if not callable(make):
                raise InvalidTypeError(
                    f"{name} must be callable, not {show(make)}; use with_args for a value"
                )
        return Factory(self.build, self.values, {**self.makers, **makers})
