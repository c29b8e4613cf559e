"""`refquant backends`."""

from ..errors import RefquantError
from ..ops import encode
from ..registry import backend_names, get_backend, why_unavailable
from .console import print_table


def _status(name: str) -> list[str]:
    if reason := why_unavailable(name):
        return [name, "no", reason]
    try:  # finding a compiler or a device does not yet show that it works
        encode([1.0], "e4m3", backend=name)
    except RefquantError as error:
        return [name, "no", str(error)]
    return [name, "yes", get_backend(name).describe()]


def command() -> None:
    """List the backends, and say why any of them cannot run here."""
    print_table(("name", "available", "detail"), map(_status, backend_names()))
