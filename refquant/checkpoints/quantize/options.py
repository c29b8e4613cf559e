"""The options of `refquant quantize`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...files.lazy import CHUNK
from ...recipes import Recipe
from ..layouts import OWN_LAYOUT


@dataclass(frozen=True)
class QuantizeOptions:
    """The last three are for a folder that a server is to load."""

    recipe: Recipe
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    backend: str = "auto"
    scheduler: str | None = None
    exact_error: bool = False
    force: bool = False
    chunk: int = CHUNK
    layout: str = OWN_LAYOUT
    activations: bool = False
    calibration: Path | None = None
