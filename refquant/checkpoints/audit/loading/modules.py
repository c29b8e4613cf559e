"""Holding each module of a checkpoint against what a configuration says of it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ....files import LazyTensor
from ....tiling import Shape, place_block, scale_shape
from ...layouts import OWN_LAYOUT, Found, Packed
from .configs import FUSED_EXPERTS, LINEAR, Claims, Group, Weights
from .selection import Selection

_HEAD = "lm_head"
# A file does not say what class a module has. These are Linear wherever they occur.
_PROJECTIONS = {f"{name}_proj" for name in ("q", "k", "v", "o", "qkv", "gate", "up", "down", "gate_up")}
_ROUTERS = {"gate", "router"}
_STACKED = re.compile(r"(.*\.experts)\.(gate_up_proj|down_proj)")


def module_of(name: str) -> str:
    stacked = _STACKED.fullmatch(name)
    return stacked[1] if stacked else name.removesuffix(".weight")


def _last(module: str) -> str:
    return module.rpartition(".")[2]


def _block_words(block: Shape, shape: Shape) -> str:
    extents = tuple(map(min, place_block(block, shape), shape))
    if extents == shape:
        return "one scale"
    if extents[:-1] == (1,):
        return "a scale for each row" if extents[-1] == shape[-1] else f"blocks of {block[-1]}"
    return f"blocks of {'x'.join(map(str, block))}"


def _differences(said: Weights, packed: Packed) -> Iterator[tuple[str, str]]:
    """Pairs of what the configuration says and what the file has."""
    element, scales = packed.recipe.element, packed.recipe.narrow_scale
    stored = f"{'INT' if element.is_integer else 'FP'}{element.bits}"
    if said.element not in (None, stored):
        yield str(said.element), stored
    shape, block = packed.shape[-2:], packed.block[-2:]
    # Stacked experts may each have the one scale of a tensor.
    stated = said.block if len(shape) == 2 and (said.block or len(packed.shape) == 2) else None
    if stated is not None and scale_shape(shape, place_block(stated, shape)) != scale_shape(shape, block):
        yield _block_words(stated, shape), _block_words(block, shape)
    if said.scales not in (None, kind := scales.name if scales else "float"):
        yield f"{said.scales} scales", f"{kind} scales"
    if said.zero_points not in (None, packed.zero_points is not None):
        yield ("zero points", "none") if said.zero_points else ("no zero points", "them")


class Modules:
    """The modules of a checkpoint under one configuration."""

    def __init__(
        self,
        claims: Claims,
        config: Mapping[str, Any],
        stored: Mapping[str, Found | LazyTensor],
        originals: Mapping[str, LazyTensor],
    ) -> None:
        self.claims, self.config, self.stored, self.originals = claims, config, stored, originals
        weights = (name for name in (*stored, *originals) if module_of(name) != name)
        self.selection = Selection(claims, {_HEAD, *map(module_of, weights)})
        quantized = {_last(module_of(name)) for name, entry in stored.items() if isinstance(entry, Found)}
        self._linear = (quantized | _PROJECTIONS) - _ROUTERS
        if claims.method == "compressed-tensors":  # the other tools leave the head out by themselves
            self._linear.add(_HEAD)

    def _is_loaded(self, module: str) -> bool:
        """Layers that predict further tokens lie beside the model, or after its last layer."""
        layers, number = self.config.get("num_hidden_layers"), re.match(r"model\.layers\.(\d{1,9})\.", module)
        return "mtp" not in module.split(".") and not (
            number and type(layers) is int and int(number[1]) >= layers
        )

    def _should_be_quantized(self, name: str, rank: int) -> bool:
        module = module_of(name)
        if self.claims.method == "mxfp4":
            said = bool(_STACKED.fullmatch(name))
        elif (
            name.endswith(".weight")
            and rank == 2
            and _last(module) in self._linear
            and not _last(module).isdecimal()
        ):
            said = bool(self.selection.named_group(module) or self.selection.class_group(LINEAR))
        else:
            return False
        return said and self._is_loaded(module) and not self.selection.may_ignore(module)

    def _other_scale_shape(self, entry: Found, block: Shape) -> Shape | None:
        """For scales that fit no block that is known: their shape, unless it is that of `block`."""
        scales = next((part for part in entry.parts if part.name.endswith(("scale", "scale_inv"))), None)
        shape = self.originals[entry.name].shape if entry.name in self.originals else ()
        if not scales or not scales.is_float or not len(scales.shape) == len(shape) == 2 or block == (-1,):
            return None
        return None if scales.shape == scale_shape(shape, place_block(block, shape)) else scales.shape

    def _misfit(self, group: Group, entry: Found) -> str | None:
        """How the arrays differ from what a group says."""
        for said in group.weights:
            found = [next(_differences(said, packed), None) for packed in entry.meanings]
            if found and all(found) and found[0]:
                return f"says {found[0][0]}, and the file has {found[0][1]}"
            if not found and said.block and (shape := self._other_scale_shape(entry, said.block)):
                return f"says blocks of {'x'.join(map(str, said.block))}, and the scales have shape {shape}"
            keys = [f"{module_of(entry.name)}.{ending}" for ending in said.input_scales]
            is_projection = entry.name.endswith(".weight") and "emb" not in _last(module_of(entry.name))
            if keys and is_projection and self.stored.keys().isdisjoint(keys):
                return f"needs its {said.input_scales[0]}, which the file lacks"
        return None

    def _quantized(self, entry: Found) -> str | None:
        module, selection, method = module_of(entry.name), self.selection, self.claims.method
        if method == "none":
            return (
                None
                if entry.layout == "deepseek"
                else "has no quantization_config, and the file has it quantized"
            )
        if self.claims.problem:
            return self.claims.problem
        if selection.ignores(module):
            return "leaves it out, and the file has it quantized"
        if method == "compressed-tensors" and any(
            p.name.endswith(("_scale_2", "_scale_inv")) for p in entry.parts
        ):
            return "is for compressed-tensors, and the file has another tool's names"
        if method == "modelopt" and entry.layout == "compressed-tensors":
            return "is for ModelOpt, and the file has another tool's names"
        group = selection.named_group(module) or selection.class_group(
            FUSED_EXPERTS if method == "mxfp4" else LINEAR
        )
        misfit = (
            self._misfit(group, entry) if group else "does not quantize it, and the file has it quantized"
        )
        if misfit and not selection.named_group(module):
            others = (other for other in selection.unplaced_groups(module) if other is not group)
            return None if any(not self._misfit(other, entry) for other in others) else misfit
        return misfit

    def disagreements(self) -> Iterator[tuple[str, str]]:
        """The names of tensors, each with the end of a sentence about the configuration."""
        for name, entry in self.stored.items():
            if isinstance(entry, Found):
                if entry.layout not in (OWN_LAYOUT, "gguf") and (problem := self._quantized(entry)):
                    yield name, problem
            elif entry.is_float and self._should_be_quantized(name, len(entry.shape)):
                yield name, "calls it quantized, and the file does not have it so"
        head, is_tied = f"{_HEAD}.weight", self.config.get("tie_word_embeddings") is True
        has_head = head in self.originals or (
            is_tied and "ForCausalLM" in str(self.config.get("architectures"))
        )
        absent = not any(module_of(name).endswith((_HEAD, "embed_out")) for name in self.stored)
        if has_head and absent and self._should_be_quantized(head, 2):
            yield head, "calls it quantized, and the file lacks it; a tied head must be in `ignore`"
