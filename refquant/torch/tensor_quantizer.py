"""pytorch-quantization's `TensorQuantizer`, as a Module.

The module's tensors are the state, since torch moves, loads and trains them unannounced. The core's quantizer
keeps the settings. Each operation works on a copy of it that is given the state of that moment.
"""

from typing import Any

import torch

from ..errors import InvalidValueError, RefquantError, show
from ..floats import Array
from ..observers.checks import StateError
from ..observers.state import VERSION_KEY
from ..quantizers import QuantDescriptor
from ..records import check_version
from .calls import never_compiled
from .clip import Clip
from .gradients import with_gradient
from .quantizer_core import Core, quantizer_op
from .tensors import KeepsPrecision, check_floats, check_no_tangent, check_tensor, to_array, to_tensor

_BUFFERS = ("_amax", "_pre_quant_scale")


def _setting(name: str) -> Any:
    """An attribute of the core's quantizer, as the module's."""
    return property(
        lambda self: getattr(self._core, name), lambda self, value: setattr(self._core, name, value)
    )


def _fixed(name: str) -> Any:
    """An attribute of the descriptor. A Module would accept any assignment, to no effect."""

    def refuse(self: Any, value: object) -> None:
        raise InvalidValueError(f"{name} cannot be changed; make a quantizer from another QuantDescriptor")

    return property(lambda self: getattr(self._core._desc, name), refuse)


class TensorQuantizer(KeepsPrecision):
    """Quantizes tensors as `refquant.TensorQuantizer` does arrays, with straight-through gradients."""

    _amax: torch.Tensor | None
    _pre_quant_scale: torch.Tensor | None
    _place: torch.Tensor  # empty; it moves with the model, and so shows where new state belongs

    # Upstream's own examples use the names with an underscore.
    num_bits = _num_bits = _setting("num_bits")
    unsigned = _unsigned = _setting("unsigned")
    narrow_range = _narrow_range = _setting("narrow_range")
    axis = _axis = _fixed("axis")
    fake_quant = _fake_quant = _fixed("fake_quant")
    learn_amax = _learn_amax = _fixed("learn_amax")
    scale_amax = _scale_amax = _fixed("scale_amax")
    maxbound = _setting("maxbound")
    calibrator = _setting("calibrator")
    _calibrator = _setting("_calibrator")
    _disabled = _setting("_disabled")
    _if_quant = _setting("_if_quant")
    _if_clip = _setting("_if_clip")
    _if_calib = _setting("_if_calib")

    def __init__(
        self,
        quant_desc: QuantDescriptor | None = None,
        disabled: bool = False,
        if_quant: bool = True,
        if_clip: bool = False,
        if_calib: bool = False,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        core = self._core = Core(quant_desc, disabled, if_quant, if_clip, if_calib, backend=backend)
        if quant_desc and quant_desc.recipe and not quant_desc.fake_quant:
            raise InvalidValueError(
                f"recipe {show(quant_desc.recipe.name)} needs fake_quant=True here, as its codes and scales "
                "are not one tensor; refquant.torch.quantize gives those"
            )
        self._scale: torch.Tensor | None = None
        self.register_buffer("_place", torch.empty(0, device="cpu"), persistent=False)
        for key in _BUFFERS:
            self.register_buffer(key, None)
        if quant_desc and quant_desc.learn_amax:
            self.clip = Clip(core.clip.clip_value_min, core.clip.clip_value_max, True, True, backend=backend)
        self._store(core)

    # State

    def _bounds(self) -> dict[str, torch.Tensor]:
        if "clip" not in self._modules:
            return {}
        return {f"clip.{name}": getattr(self.clip, name) for name in ("clip_value_min", "clip_value_max")}

    def _state(self) -> dict[str, torch.Tensor]:
        state = {key: value for key in _BUFFERS if (value := getattr(self, key)) is not None} | self._bounds()
        return {key: check_tensor(value, key) for key, value in state.items()}

    def _current(self) -> Core:
        return self._core.holding(self._state())

    def _new_tensor(self, array: Array | None) -> torch.Tensor | None:
        if array is None:
            return None
        with torch.inference_mode(False):  # so that a model calibrated in that mode can be trained later
            return to_tensor(array, None if self._place.is_meta else self._place.device)

    def _store(self, core: Core) -> None:
        self._amax, self._pre_quant_scale = map(self._new_tensor, (core.amax, core.pre_quant_scale))

    @never_compiled
    def _assign(self, name: str, value: object) -> None:
        core = self._current()
        setattr(core, name, value)
        self._store(core)

    @property
    def amax(self) -> torch.Tensor | None:
        """The stored amax, or None while each input's own is used. The first value fixes the shape."""
        return self._amax

    @amax.setter
    def amax(self, value: object) -> None:
        self._assign("amax", value)

    @property
    def pre_quant_scale(self) -> torch.Tensor | None:
        """The factor that first multiplies every input, or None."""
        return self._pre_quant_scale

    @pre_quant_scale.setter
    def pre_quant_scale(self, value: object) -> None:
        self._assign("pre_quant_scale", value)

    @property
    @never_compiled
    def step_size(self) -> torch.Tensor | None:
        """The stored amax divided by M, or None without one."""
        return self._new_tensor(self._current().step_size)

    @property
    def scale(self) -> torch.Tensor | float | None:
        """1.0 in fake mode. Otherwise the s of the last call that gave integer codes, or None."""
        return 1.0 if self.fake_quant else self._scale

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *others: Any
    ) -> None:
        """Make the buffers that the state has, in its shapes. Torch then checks the keys as usual."""
        title = f"the state of {prefix.rstrip('.') or self._core.title}"
        check_version(local_metadata.get(VERSION_KEY, self._version), title, VERSION_KEY, StateError)
        given = {key: state_dict[prefix + key] for key in _BUFFERS if prefix + key in state_dict}
        try:
            loaded = self._core.holding(self._core.state_dict() | given).state_dict()
        except RefquantError as error:
            raise StateError(f"{title} does not fit: {error}") from None
        for key in given:
            state_dict[prefix + key] = self._buffers[key] = self._new_tensor(loaded[key])
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *others)

    # Switches

    def enable(self) -> None:
        self._core.enable()

    def disable(self) -> None:
        """Pass inputs through. `pre_quant_scale` still applies."""
        self._core.disable()

    def enable_quant(self) -> None:
        self._core.enable_quant()

    def disable_quant(self) -> None:
        self._core.disable_quant()

    def enable_calib(self) -> None:
        self._core.enable_calib()

    def disable_calib(self) -> None:
        self._core.disable_calib()

    def enable_clip(self) -> None:
        """Clip even while quantization is off, and train the bounds."""
        self._core.enable_clip()
        self.requires_grad_(True)

    def disable_clip(self) -> None:
        """Freeze the bounds. They still apply while quantization is on."""
        self._core.disable_clip()
        self.requires_grad_(False)

    # Calibration

    @never_compiled
    def load_calib_amax(self, *arguments: Any, strict: bool = True, **keywords: Any) -> None:
        """Store the calibrator's `compute_amax(...)` as amax. No data is an error, or NaN if not `strict`."""
        core = self._current()
        try:
            core.load_calib_amax(*arguments, strict=strict, **keywords)
        except StateError as error:
            raise StateError(f"{core.title}: {error}") from None
        self._store(core)

    @never_compiled
    def init_learn_amax(self) -> None:
        """Set the clip bounds to minus and plus the largest stored amax."""
        core = self._current()
        core.init_learn_amax()
        with torch.no_grad():  # in place, as an optimizer may hold them
            self.clip.clip_value_min.copy_(to_tensor(core.clip.clip_value_min))
            self.clip.clip_value_max.copy_(to_tensor(core.clip.clip_value_max))

    # Running

    @never_compiled
    def _get_amax(self, x: torch.Tensor) -> torch.Tensor:
        """Upstream's name for the amax that a call on `x` uses."""
        return to_tensor(self._current()._amax_for(to_array(check_floats(x))), x.device)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Values, or codes in real mode, in the dtype of `x`. It is `x` itself if no stage changes it."""
        if self._disabled and self._pre_quant_scale is None:
            return x
        if not torch.compiler.is_compiling() or self._if_calib or not self.fake_quant:
            return self._run(x)  # the last two store what they find, which an op cannot
        check_no_tangent(check_floats(x))
        state = self._state()
        y: torch.Tensor = quantizer_op(x, self._core.settings(tuple(state)), list(state.values()))
        return y

    @never_compiled
    def _run(self, x: torch.Tensor) -> torch.Tensor:
        core, values = self._current(), to_array(check_floats(x))
        y = core(values)
        if not self.fake_quant and core.scale is not None:
            self._scale = to_tensor(core.scale, x.device)
        return x if y is values else with_gradient(y, core.backward, x, *self._bounds().values())

    def extra_repr(self) -> str:
        try:
            core = self._current()
        except RefquantError:  # such as on the meta device; printing a model must not fail
            core = self._core
        return repr(core).removeprefix("TensorQuantizer(").removesuffix(")")
