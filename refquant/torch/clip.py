"""pytorch-quantization's `Clip`, as a Module."""

import torch

from ..errors import InvalidValueError, check_flag
from ..quantizers import clip as core
from ..registry import check_backend
from .calls import never_compiled
from .gradients import with_gradient
from .tensors import KeepsPrecision, check_floats, to_array, to_tensor


class Clip(KeepsPrecision):
    """Limits values to two float32 bounds (§5.15). A bound that is learnt is a Parameter."""

    clip_value_min: torch.Tensor
    clip_value_max: torch.Tensor

    def __init__(
        self,
        clip_value_min: object,
        clip_value_max: object,
        learn_min: bool = False,
        learn_max: bool = False,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self._backend = check_backend(backend)
        self._add_bound("clip_value_min", clip_value_min, check_flag("learn_min", learn_min))
        self._add_bound("clip_value_max", clip_value_max, check_flag("learn_max", learn_max))

    def _add_bound(self, name: str, value: object, learnt: bool) -> None:
        if learnt and isinstance(value, torch.Tensor):
            raise InvalidValueError(
                f"a learnt {name} must be scalar, as from .item(): it starts a new Parameter, so the tensor "
                "that was given would not train"
            )
        bound = to_tensor(core.as_bound(value, name))
        if learnt:
            self.register_parameter(name, torch.nn.Parameter(bound))
        else:  # upstream's state has no key for it, so as a buffer it would not survive to_empty()
            setattr(self, name, bound)

    @never_compiled
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        bounds = self.clip_value_min, self.clip_value_max
        clip = core.Clip(*bounds, self._backend)
        return with_gradient(clip(to_array(check_floats(x))), clip.backward, x, *bounds)
