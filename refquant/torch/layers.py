"""The forward pass of each kind of layer, with quantized operands.

A layer becomes one of these in place, by a change of class, and so keeps its parameters, its hooks and
every reference to it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from ..errors import InvalidValueError
from ..recipes import Recipe
from .operands import LayerQuantizer
from .tensors import check_floats


class QuantizedLayer:
    """What is mixed into a layer's own class. `self` is that layer, with whatever attributes it has."""

    takes_accumulator = True

    @staticmethod
    def products(layer: Any) -> dict[str, int]:
        """The name of each `LayerQuantizer` that the layer needs, and the length of its operands' rows."""
        raise NotImplementedError

    def __reduce_ex__(self: Any, protocol: object) -> tuple[Any, ...]:
        """pickle cannot find a class that was made at run time by its name."""
        state = self.__getstate__()
        return _new_layer, type(self).__bases__, state


class QuantizedLinear(QuantizedLayer):
    @staticmethod
    def products(layer: Any) -> dict[str, int]:
        return {"quantizer": layer.in_features}

    def forward(self: Any, input: Tensor) -> Any:
        return self.quantizer.linear(input, self.weight, self.bias)


class QuantizedTransposedLinear(QuantizedLayer):
    """transformers' Conv1D, which is a Linear with a weight of [in, out]."""

    @staticmethod
    def products(layer: Any) -> dict[str, int]:
        return {"quantizer": layer.nx}

    def forward(self: Any, x: Tensor) -> Any:
        return self.quantizer.linear(x, self.weight.T, self.bias)


def _by_channels(
    x: Tensor, fake: Callable[[Tensor], Tensor], recipe: Recipe | None, is_weight: bool
) -> Tensor:
    """Fake-quantize [groups, rows, places, channels], whose channels are summed over.

    Rows are output channels or samples, and places are a kernel's taps or an image's pixels. A block lies
    along the channels of one place. What a recipe has for a whole row holds for all of that row's places.
    """
    if recipe is None:
        return x
    if recipe.has_row_global or recipe.block[-1:] == (-1,):
        return fake(x.flatten(2)).reshape(x.shape)
    if is_weight:
        return fake(x.transpose(1, 2)).transpose(1, 2)
    return fake(x.flatten(1, 2)).reshape(x.shape)


class QuantizedConv(QuantizedLayer):
    takes_accumulator = False

    @staticmethod
    def products(layer: Any) -> dict[str, int]:
        return {"quantizer": layer.in_channels // layer.groups}

    def _operands(self: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        own: LayerQuantizer = self.quantizer
        weight, groups = self.weight, self.groups
        batch = x if check_floats(x, "a layer's input").dim() == weight.dim() else x.unsqueeze(0)
        if batch.dim() != weight.dim() or batch.shape[1] != self.in_channels:
            raise InvalidValueError(
                f"{own.name} takes {self.in_channels} channels and {weight.dim() - 2} more axes after them, "
                f"not {tuple(x.shape)}"
            )
        pixels = torch.unflatten(batch.flatten(2), 1, (groups, -1)).permute(1, 0, 3, 2)
        pixels = _by_channels(pixels, own.fake_input, own.activations, is_weight=False).permute(1, 0, 3, 2)

        # A group's weight is [out, in, taps], or for a transposed convolution [in, out, taps].
        there, back = ((0, 2, 3, 1), (0, 3, 1, 2)) if self.transposed else ((0, 1, 3, 2), (0, 1, 3, 2))
        taps = weight.flatten(2).unflatten(0, (groups, -1)).permute(there)
        taps = _by_channels(taps, own.fake_weight, own.weights, is_weight=True).permute(back)

        # With its channels last in memory the result would be so too, and a caller's view() of it would fail.
        return pixels.reshape(x.shape).contiguous(), taps.reshape(weight.shape).contiguous()

    def forward(self: Any, input: Tensor) -> Any:
        return self._conv_forward(*self._operands(input), self.bias)


class QuantizedConvTranspose(QuantizedConv):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Any:
        rank = len(self.kernel_size)
        more = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, rank, self.dilation
        )
        convolve = (functional.conv_transpose1d, functional.conv_transpose2d, functional.conv_transpose3d)
        x, weight = self._operands(input)
        return convolve[rank - 1](
            x, weight, self.bias, self.stride, self.padding, more, self.groups, self.dilation
        )


class QuantizedAttention(QuantizedLayer):
    """nn.MultiheadAttention with its projections as Linear layers. `out_proj` is one already."""

    @staticmethod
    def products(layer: Any) -> dict[str, int]:
        return {"q_quantizer": layer.embed_dim, "k_quantizer": layer.kdim, "v_quantizer": layer.vdim}

    def forward(
        self: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        packed = self.in_proj_weight
        weights = (
            (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
            if packed is None
            else packed.chunk(3)
        )
        biases = (None,) * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        quantizers = self.q_quantizer, self.k_quantizer, self.v_quantizer
        swap = self.batch_first and query.dim() == 3
        q, k, v = (
            own.linear(x, weight, bias).transpose(0, int(swap))
            for own, x, weight, bias in zip(quantizers, (query, key, value), weights, biases, strict=True)
        )
        # torch's attention always projects, so it is given projections that change nothing.
        same = torch.eye(self.embed_dim, dtype=q.dtype, device=q.device)
        mixed, attention = functional.multi_head_attention_forward(
            q,
            k,
            v,
            self.embed_dim,
            self.num_heads,
            in_proj_weight=None,
            in_proj_bias=None,
            bias_k=self.bias_k,
            bias_v=self.bias_v,
            add_zero_attn=self.add_zero_attn,
            dropout_p=self.dropout,
            out_proj_weight=same,
            out_proj_bias=None,
            training=self.training,
            key_padding_mask=key_padding_mask,
            need_weights=need_weights,
            attn_mask=attn_mask,
            use_separate_proj_weight=True,
            q_proj_weight=same,
            k_proj_weight=same,
            v_proj_weight=same,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        return self.out_proj(mixed.transpose(0, int(swap))), attention


_KINDS: dict[type, type[QuantizedLayer]] = {
    nn.Linear: QuantizedLinear,
    nn.MultiheadAttention: QuantizedAttention,
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), QuantizedConv),
    **dict.fromkeys((nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), QuantizedConvTranspose),
}


def kind_of(module: nn.Module) -> type[QuantizedLayer] | None:
    """The forward pass that can stand in for a module's own, or None if it is no layer of ours."""
    for base in type(module).__mro__:
        is_conv1d = (base.__module__, base.__name__) == ("transformers.pytorch_utils", "Conv1D")
        if kind := QuantizedTransposedLinear if is_conv1d else _KINDS.get(base):
            for method in ("forward", "_conv_forward"):
                own, usual = (getattr(owner, method, None) for owner in (type(module), base))
                if method in vars(module) or own is not usual:
                    raise InvalidValueError(f"it has a {method} of its own, in place of {base.__name__}'s")
            return kind
    return None


@cache
def _quantized_class(kind: type, original: type) -> type:
    return type(f"Quantized{original.__name__}", (kind, original), {"__module__": __name__})


def _new_layer(kind: type, original: type) -> object:
    return object.__new__(_quantized_class(kind, original))


def class_for(layer: nn.Module, kind: type) -> Any:
    """The class that makes `layer` a quantized one, once it has its quantizers."""
    new = _quantized_class(kind, parametrize.type_before_parametrizations(layer))
    if parametrize.is_parametrized(layer):  # torch's class for it must stay outermost, to be removed again
        return type(f"Parametrized{new.__name__}", (new,), dict(vars(type(layer))))
    return new
