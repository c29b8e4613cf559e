"""`quantize_model`: which of a model's layers change, and which it must refuse."""

import difflib
import dis
import inspect
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from types import CodeType
from typing import TypeVar

import torch
from torch import nn

from ..accumulators import AccumulatorLike, get_accumulator
from ..errors import InvalidTypeError, InvalidValueError, check_flag, show
from ..recipes import Recipe, get_recipe
from ..recipes.catalog import RecipeLike
from ..records import naming
from .layers import QuantizedLayer, class_for, kind_of
from .operands import LayerQuantizer, check_static, quantizers_in
from .tensors import check_floats, check_model

Model = TypeVar("Model", bound=nn.Module)
_Exclusion = str | nn.Module | type[nn.Module]

# Their parameters may be matrices, but are in no product.
_NO_PRODUCT = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm)
# To read one of these from a weight is no use of its values.
_METADATA = ("dtype", "device", "shape", "size", "ndim", "dim")


def quantize_model(
    model: Model,
    *,
    weights: RecipeLike | None = None,
    activations: RecipeLike | None = None,
    exclude: _Exclusion | Iterable[_Exclusion] = (),
    accumulator: AccumulatorLike | None = None,
    static: bool = False,
) -> Model:
    """Fake-quantize the Linear, convolution and attention layers of `model` in place, and return it.

    `weights` and `activations` are recipes, whose blocks run along the axis that a layer sums over. `exclude`
    has modules that stay float with all that is inside them, or their names, patterns or classes. With an
    `accumulator`, Linear layers compute through `matmul`. With `static`, the activations' scale for a whole
    tensor comes from `calibrate`, and not from each batch. If this raises, the model is as it was.
    """
    check_model(model)
    for_weights, for_inputs = _recipes(weights, activations, check_flag("static", static))
    unit = None if accumulator is None else get_accumulator(accumulator)
    if not (for_weights or for_inputs or unit):
        raise InvalidValueError("there is nothing to do: pass weights, activations or accumulator")

    changes, problems = [], []
    excluded = _excluded(model, exclude)
    for name, module in _modules(model, excluded):
        label = _label(name, module)
        try:
            kind = _check_module(module, name, excluded)
            if kind is None or not (for_weights or for_inputs or kind.takes_accumulator):
                continue
            own_unit = unit if kind.takes_accumulator else None
            sample, quantizers = _sample(module), {}
            for attribute, length in kind.products(module).items():
                quantizers[attribute] = LayerQuantizer(label, for_weights, for_inputs, own_unit, static)
                quantizers[attribute].check(length, sample.dtype, sample.device)
            changes.append((module, class_for(module, kind), quantizers))
        except (InvalidValueError, InvalidTypeError) as error:
            problems.append(type(error)(f"cannot quantize {label}: {error}"))
    if problems:
        lines = [*first_few(problems), "The model is unchanged. What `exclude` names stays float."]
        raise type(problems[0])("\n".join(lines))
    if unit and not any(new_class.takes_accumulator for _, new_class, _ in changes):
        raise InvalidValueError("accumulator has no use: the model has no Linear layer that is not excluded")
    if not changes:
        raise InvalidValueError("the model has no Linear or convolution layer that is not excluded")

    for layer, new_class, quantizers in changes:
        layer.__class__ = new_class
        for attribute, quantizer in quantizers.items():
            layer.add_module(attribute, quantizer.train(layer.training))
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoder) and quantizers_in(module):
            module.use_nested_tensor = False  # only its layers' fast path takes those
    return model


def _recipes(
    weights: RecipeLike | None, activations: RecipeLike | None, static: bool
) -> tuple[Recipe | None, Recipe | None]:
    recipes = []
    for role, given in (("weights", weights), ("activations", activations)):
        with naming(role, keep_type=True):
            recipes.append(recipe := None if given is None else get_recipe(given))
            if recipe and recipe.rounding == "stochastic":
                raise InvalidValueError(
                    "stochastic rounding needs random_bits, which only fake_quantize takes"
                )
    for_weights, for_inputs = recipes
    if len({recipe.transform if recipe else None for recipe in recipes}) > 1:
        raise InvalidValueError(
            "a transform cancels only in the product of two operands that both had it, "
            "so weights and activations need recipes with the same transform"
        )
    if static:
        if for_inputs is None:
            raise InvalidValueError("static=True fixes the scales of activations, so it needs their recipe")
        check_static(for_inputs)
    return for_weights, for_inputs


def _label(name: str, module: nn.Module) -> str:
    return f"{f'layer {name!r}' if name else 'the model'} ({type(module).__name__})"


def first_few(items: Sequence[object]) -> list[str]:
    return [*map(str, items[:5]), *[f"and {len(items) - 5} more"] * (len(items) > 5)]


def _modules(model: nn.Module, excluded: set[object]) -> Iterator[tuple[str, nn.Module]]:
    """Each module once, without those that are excluded or only compute another's parameter."""
    for name, module in model.named_modules():
        if id(module) not in excluded and "parametrizations" not in name.split("."):
            yield name, module


def _own_parameters(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    yield from module.named_parameters(recurse=False)
    if torch.nn.utils.parametrize.is_parametrized(module):
        yield from module.get_submodule("parametrizations").named_parameters("parametrizations")


def _excluded(model: nn.Module, exclude: _Exclusion | Iterable[_Exclusion]) -> set[object]:
    """The id of each module that stays float, under all its names, and (id, name) for a parameter of one."""
    modules = dict(model.named_modules(remove_duplicate=False))
    named: dict[str, object] = dict(modules)
    for name, module in modules.items():
        named |= {f"{name}.{own}".lstrip("."): (id(module), own) for own, _ in _own_parameters(module)}
    found: set[object] = set()
    is_one = isinstance(exclude, str | nn.Module) or not isinstance(exclude, Iterable)
    for entry in [exclude] if is_one else exclude:  # type: ignore[union-attr]
        if isinstance(entry, str):
            matches = [part for name, part in named.items() if name == entry or fnmatchcase(name, entry)]
        elif isinstance(entry, nn.Module):
            matches = [module for module in modules.values() if module is entry]
        elif isinstance(entry, type) and issubclass(entry, nn.Module):
            matches = [module for module in modules.values() if isinstance(module, entry)]
        else:
            raise InvalidTypeError(
                f"exclude takes names, patterns, modules and their classes, not {show(entry)}"
            )
        if not matches:
            raise InvalidValueError(
                f"exclude has {show(entry)}, which matches nothing{_hint(entry, modules)}"
            )
        for part in matches:
            found.update(map(id, part.modules()) if isinstance(part, nn.Module) else [part])
    return found


def _hint(entry: _Exclusion, names: Collection[str]) -> str:
    if not isinstance(entry, str):
        return ""
    if any(name.endswith(f".{entry}") for name in names):
        return f"; a name is matched whole, so did you mean '*.{entry}'?"
    close = difflib.get_close_matches(entry[:200], names, n=3)
    return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""


def _check_module(module: nn.Module, name: str, excluded: set[object]) -> type[QuantizedLayer] | None:
    """The kind of a layer, or None for a module that multiplies by no weight of its own."""
    if isinstance(module, QuantizedLayer):
        raise InvalidValueError("it is quantized already")
    if isinstance(module, torch.jit.ScriptModule):
        raise InvalidValueError("it is TorchScript, whose layers cannot be changed")
    if hasattr(module, "_packed_params"):
        raise InvalidValueError("torch has quantized it already")
    if kind := kind_of(module):
        if taken := [attribute for attribute in kind.products(module) if hasattr(module, attribute)]:
            raise InvalidValueError(f"it has an attribute {taken[0]} already")
        for own, _ in _own_parameters(module):
            if "bias" not in own and (id(module), own) in excluded:
                raise InvalidValueError(f"exclude matches its parameter {own}; name the layer itself")
        return kind
    if isinstance(module, _NO_PRODUCT):
        return None
    for own, parameter in _own_parameters(module):
        # With a first axis of 1 it is added to every sample, as a class token or a table of positions is.
        shape = () if nn.parameter.is_lazy(parameter) else parameter.shape
        is_matrix = sum(n > 1 for n in shape) > 1 and (shape[0] > 1 or "weight" in own)
        if is_matrix and (id(module), own) not in excluded:
            raise InvalidValueError(
                f"it is no Linear, convolution or attention layer, but its parameter "
                f"{f'{name}.{own}'.lstrip('.')!r} of shape {tuple(shape)} may be a weight"
            )
    owner: type = type(module)
    for child, layer in module.named_children():
        if child in _never_called(owner) and id(layer) not in excluded and kind_of(layer):
            raise InvalidValueError(f"its forward takes the weight of {child!r}, and never calls that layer")
    return None


def _attributes_read(code: CodeType) -> Iterator[tuple[str, str | None, str | None]]:
    """Each attribute that some code reads, with the next two if it goes on as in `self.a.b.c`."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    read = [step.argval if step.opname in ("LOAD_ATTR", "LOAD_METHOD") else None for step in steps]
    yield from ((a, b, c) for a, b, c in zip(read, read[1:], [*read[2:], None], strict=False) if a)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _attributes_read(inner)


@cache
def _never_called(owner: type[nn.Module]) -> set[str]:
    """The children of which a class's forward, and the methods that it calls, use the weight and no more."""
    reads: set[tuple[str, str | None, str | None]] = set()
    methods = ["forward"]
    for name in methods:  # it grows
        for base in owner.__mro__:
            if base is not nn.Module and inspect.isfunction(method := vars(base).get(name)):
                reads.update(_attributes_read(getattr(inspect.unwrap(method), "__code__", method.__code__)))
        methods += {first for first, _, _ in reads} - set(methods)
    weighed = {child for child, part, after in reads if part == "weight" and after not in _METADATA}
    return weighed - {child for child, part, _ in reads if part in (None, "forward")}


def _sample(layer: nn.Module) -> torch.Tensor:
    """A parameter with the layer's dtype and device. Reading `weight` could advance a spectral norm."""
    tensors = [*_own_parameters(layer), *layer.named_buffers(recurse=False)]
    weights = [(name, tensor) for name, tensor in tensors if "weight" in name and "mask" not in name]
    for name, tensor in weights:
        if nn.parameter.is_lazy(tensor):
            raise InvalidValueError("it is lazy, and has no weight yet; run the model once first")
        if type(tensor) not in (nn.Parameter, torch.Tensor):
            raise InvalidTypeError(f"its {name} is a {type(tensor).__name__}, and no plain tensor")
        check_floats(tensor, f"its {name}")
    return weights[0][1] if weights else check_floats(layer.weight, "its weight")
