"""What config.json and hf_quant_config.json say about a model's modules. They are only ever data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from ....errors import InvalidValueError, show
from ....tiling import Shape

_Value = TypeVar("_Value")

LINEAR = "Linear"
FUSED_EXPERTS = "FusedExperts"  # stands for the classes that hold all of a layer's experts
Method = Literal["compressed-tensors", "modelopt", "fp8", "mxfp4", "none"]


@dataclass(frozen=True)
class Weights:
    """How a module is said to be stored. What is None is left open."""

    element: str | None = None  # FP4, FP8, INT4 and so on
    block: Shape | None = None  # as a recipe states it
    scales: str | None = None  # e4m3, e8m0 or float
    zero_points: bool | None = None
    input_scales: tuple[str, ...] = ()  # the module needs an array with one of these names


@dataclass(frozen=True)
class Group:
    targets: tuple[str, ...]  # names of modules or of their classes, or `re:` and a pattern
    weights: tuple[Weights, ...]  # each field of the configuration that says something must hold


@dataclass(frozen=True)
class Claims:
    """A configuration, in the same terms for every tool."""

    method: Method
    groups: tuple[Group, ...] = ()
    ignore: tuple[str, ...] = ()  # in the method's own syntax
    kv_cache: bool = False  # it is quantized with stored scales
    problem: str | None = None  # for which a loader would misread every quantized module


class UnknownMethodError(Exception):
    """The configuration may be sound, but is of a kind that is not known here."""


_NVFP4, _MXFP4 = Weights("FP4", (16,), "e4m3"), Weights("FP4", (32,), "e8m0")
_MXFP8, _INPUT = Weights("FP8", (32,), "e8m0"), ("input_scale",)
_FORMATS = {
    "nvfp4-pack-quantized": _NVFP4,
    "mxfp4-pack-quantized": _MXFP4,
    "mxfp8-quantized": _MXFP8,
    "float-quantized": Weights("FP8"),
    "pack-quantized": Weights("INT4"),  # no other width is decoded
    "int-quantized": Weights("INT8"),
}
_ALGORITHMS = {
    "FP8": Weights("FP8", (), input_scales=_INPUT),
    "FP8_PER_CHANNEL_PER_TOKEN": Weights("FP8", (-1,)),
    "FP8_PB_WO": Weights("FP8", (128, 128)),
    "MXFP8": _MXFP8,
    "W4A16_NVFP4": _NVFP4,
    **dict.fromkeys(("NVFP4", "NVFP4_AWQ", "NVFP4_SVD"), replace(_NVFP4, input_scales=_INPUT)),
    "W4A8_NVFP4_FP8": Weights("FP4", (32,), "e4m3"),
    **dict.fromkeys(("MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8"), _MXFP4),
}


def _field(table: Mapping[str, Any], key: str, kind: type[_Value]) -> _Value | None:
    value = table.get(key)
    if value is not None and type(value) is not kind:
        raise InvalidValueError(f"{show(key)} must be of type {kind.__name__}, not {show(value)}")
    return value


def _names(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    names = _field(table, key, list) or []
    if not all(isinstance(name, str) for name in names):
        raise InvalidValueError(f"{show(key)} must be a list of names, not {show(names)}")
    return tuple(names)


def _block(table: Mapping[str, Any], key: str) -> Shape | None:
    if (block := table.get(key)) is None:
        return None
    if isinstance(block, str):  # such as "128x128"
        block = [int(n) if n.isdecimal() and len(n) < 10 else n for n in block.split("x")]
    if not isinstance(block, list) or len(block) != 2 or not all(type(n) is int and n > 0 for n in block):
        raise InvalidValueError(f"{show(key)} must be two positive integers, not {show(table[key])}")
    return tuple(block)


def _is_static(arguments: Mapping[str, Any] | None) -> bool:
    return arguments is not None and arguments.get("dynamic") is not True


def _scheme(scheme: Mapping[str, Any], weights: Mapping[str, Any]) -> Weights:
    """With compressed-tensors' own defaults."""
    kind = {"int": "INT", "float": "FP"}.get((_field(weights, "type", str) or "int").lower())
    size = _field(weights, "group_size", int)
    strategy = _field(weights, "strategy", str) or (
        "tensor" if not size else "group" if size > 0 else "channel"
    )
    group = (size,) if size and size > 0 else None
    blocks = {"tensor": (), "channel": (-1,), "group": group, "tensor_group": group}
    inputs = _field(scheme, "input_activations", dict)
    name = "input_global_scale" if (inputs or {}).get("strategy") == "tensor_group" else "input_scale"
    return Weights(
        kind and f"{kind}{_field(weights, 'num_bits', int) or 8}",
        _block(weights, "block_structure") if strategy == "block" else blocks.get(strategy),
        {"torch.float8_e4m3fn": "e4m3", "torch.uint8": "e8m0"}.get(str(weights.get("scale_dtype"))),
        _field(weights, "symmetric", bool) is False,
        (name,) if _is_static(inputs) else (),
    )


def _compressed_tensors(table: Mapping[str, Any]) -> Claims:
    groups, stated = [], _field(table, "config_groups", dict) or {}
    if table.get("format") == "dense":
        raise UnknownMethodError("its format is 'dense', which stores no codes")
    for name, scheme in stated.items():
        if isinstance(scheme, list):  # a preset's name, and its targets
            groups.append(Group(_names(stated, name), ()))
        elif (scheme := _field(stated, name, dict)) and (weights := _field(scheme, "weights", dict)):
            packing = _FORMATS.get(
                _field(scheme, "format", str) or _field(table, "format", str) or "", Weights()
            )
            groups.append(Group(_names(scheme, "targets"), (_scheme(scheme, weights), packing)))
    status, problem = table.get("quantization_status"), None
    if status not in ("compressed", "frozen"):
        problem = f"has the quantization_status {show(status)}, so a loader takes the codes for weights"
    kv_cache = _is_static(_field(table, "kv_cache_scheme", dict))
    return Claims("compressed-tensors", tuple(groups), _names(table, "ignore"), kv_cache, problem)


def _group_size(table: Mapping[str, Any]) -> int | None:
    """In config.json, ModelOpt states it as compressed-tensors does."""
    groups = _field(table, "config_groups", dict) or {}
    if "group_size" not in table and len(groups) == 1:
        table = _field(_field(groups, next(iter(groups)), dict) or {}, "weights", dict) or {}
    return _field(table, "group_size", int)


def _algorithm(table: Mapping[str, Any]) -> tuple[Weights, ...]:
    weights = _ALGORITHMS.get((_field(table, "quant_algo", str) or "").upper())
    if weights is None:
        raise UnknownMethodError(f"its quant_algo {show(table.get('quant_algo'))} is not known here")
    size = _group_size(table)
    if size and size > 0 and weights.block and weights.block[0] > 0:
        weights = replace(weights, block=(size,) * len(weights.block))
    return (weights,)


def modelopt_claims(table: Mapping[str, Any]) -> Claims:
    """From hf_quant_config.json, or from the table in config.json that ModelOpt derives from it."""
    table = _field(table, "quantization", dict) or table
    groups: list[Group] = []
    if table.get("quant_algo") == "MIXED_PRECISION":
        layers = _field(table, "quantized_layers", dict) or {}
        groups = [Group((name,), _algorithm(_field(layers, name, dict) or {})) for name in layers]
    elif table.get("quant_algo") is not None:
        groups = [Group((LINEAR,), _algorithm(table))]
    kv_cache = bool(table.get("kv_cache_quant_algo") or table.get("kv_cache_scheme"))
    return Claims(
        "modelopt", tuple(groups), _names(table, "exclude_modules") + _names(table, "ignore"), kv_cache
    )


def _fp8(table: Mapping[str, Any]) -> Claims:
    static = (_field(table, "activation_scheme", str) or "").lower() == "static"
    inputs = ("input_scale", "activation_scale") if static else ()
    weights = Weights("FP8", _block(table, "weight_block_size"), input_scales=inputs)
    groups = [Group((LINEAR,), (weights,))]
    if table.get("expert_dtype") == "fp4":
        groups.append(Group((r"re:(.*\.)?experts(\.|$)",), (_MXFP4,)))
    return Claims(
        "fp8", tuple(groups), _names(table, "modules_to_not_convert") or _names(table, "ignored_layers")
    )


def config_claims(config: Mapping[str, Any]) -> Claims | None:
    """From config.json. None if it is no configuration for transformers, or is for our own layout."""
    inner = _field(config, "text_config", dict) or {}
    places = ((config, "quantization_config"), (inner, "quantization_config"), (config, "compression_config"))
    table = next(filter(None, (_field(place, key, dict) for place, key in places)), None)
    if table is None:
        return Claims("none") if "model_type" in config or "architectures" in config else None
    method = (_field(table, "quant_method", str) or "").lower()
    if "refquant" in table and not method:
        return None
    if method.startswith("modelopt") or (not method and "quant_algo" in table):
        return modelopt_claims(table)
    if method in ("compressed-tensors", "compressed_tensors"):
        return _compressed_tensors(table)
    if method == "fp8":
        return _fp8({"expert_dtype": config.get("expert_dtype")} | table)
    if method == "mxfp4":
        return Claims("mxfp4", (Group((FUSED_EXPERTS,), (_MXFP4,)),), _names(table, "modules_to_not_convert"))
    if not method:
        raise InvalidValueError("its quantization_config has no quant_method")
    raise UnknownMethodError(f"its quant_method {show(method)} is not known here")
