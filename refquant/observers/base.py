"""What every observer and calibrator shares: a lock, and a clear refusal of torch.ao."""

import threading
from typing import TYPE_CHECKING, Any, Self

from ..errors import InvalidValueError


class Locked:
    """Gives an object `_lock`, to hold while its state changes. A copy or a pickle gets its own."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state: Any = super().__getstate__()
            return {key: value for key, value in state.items() if key != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())


def _not_for_torch(kind: type, asked: str) -> InvalidValueError:
    return InvalidValueError(
        f"refquant.{kind.__name__} has no {asked}, as it is not a torch.ao observer; "
        "for a QConfig or a FakeQuantize, use an observer of refquant.torch"
    )


class CoreObserver(Locked):
    """torch.ao's FX flow leaves a model in floating point, silently, if it does not know an observer's dtype.

    It first passes or reads one of two names, and passes over a TypeError or an AttributeError. So those two
    names get a ValueError.
    """

    if not TYPE_CHECKING:  # a type checker would then let any argument and any attribute pass

        def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
            asked = [name for name in ("factory_kwargs", "is_dynamic") if name in keywords]
            # A user's subclass may be a torch.ao observer too, and take them.
            if asked and cls.__init__.__module__.startswith(__package__):
                raise _not_for_torch(cls, asked[0])
            return super().__new__(cls)

        def __getattr__(self, name: str) -> Any:
            if name == "is_dynamic" and not hasattr(super(), "__getattr__"):
                raise _not_for_torch(type(self), name)
            return getattr(super(), "__getattr__", super().__getattribute__)(name)
