"""Telling a model's modules apart by the names of their weights, since no code of the model is run."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from ...files import LazyTensor

_ENDING = ".weight"
# A head that is tied to the embeddings is not in the file, yet a loader must be told to leave it.
_HEADS = (
    "lm_head|embed_out|proj_out|output|output_layer|output_projection|vocab_projector|decoder"
    r"|generator_lm_head|lm_loss|pred_layer\.proj"
)
_ROUTERS = "gate|router|shared_expert_gate|wg"
_ALWAYS_LEFT = rf"(.*\.)?({_HEADS}|{_ROUTERS})$"
_OTHER_HEADS = r".*head|classifier|score|qa_outputs"
_TABLES = r".*(emb|norm|relative_attention_bias).*|wte|wpe|bias_values|shared|codebook|.*_tokens?|ln(_.*)?"
_LEFT = re.compile(rf"{_ALWAYS_LEFT}|(.*\.)?(lm_head|cls|classifier|router)\.|transformer\.w$")
_LEFT_LAST = re.compile(f"{_OTHER_HEADS}|{_TABLES}", re.IGNORECASE)
# Projections of one input, which servers join into one matrix.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("query", "key", "value"),
    ("wq", "wk", "wv"),
    ("w1", "w3"),
)


def module_of(name: str) -> str:
    return name.removesuffix(_ENDING)


def is_matrix(name: str, tensor: LazyTensor) -> bool:
    """Whether it has the name and the shape of a Linear's weight."""
    return name.endswith(_ENDING) and len(tensor.shape) == 2


def is_linear(name: str, tensor: LazyTensor) -> bool:
    """Whether it is a Linear's weight, and no embedding, norm, router or head."""
    module = module_of(name)
    left = _LEFT.match(module) or _LEFT_LAST.fullmatch(module.rpartition(".")[2])
    return is_matrix(name, tensor) and tensor.size > 0 and not left


def fused_groups(names: Iterable[str]) -> list[list[str]]:
    """The weights in the groups that a server fuses. Most groups have one member."""
    groups = defaultdict(list)
    for name in names:
        parent, _, last = module_of(name).rpartition(".")
        groups[parent, next((group for group in _FUSED if last in group), (last,))].append(name)
    return list(groups.values())


def _endings(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[start:]) for start in reversed(range(len(parts)))]


def ignore_list(left: Collection[str], quantized: Iterable[str]) -> list[str]:
    """config.json's `ignore`, for the matrices that were left as they were.

    Loaders add and change prefixes, so each is also matched by its shortest ending that is not a quantized
    module's.
    """
    taken = {ending for name in quantized for ending in _endings(module_of(name))}
    modules = [module_of(name) for name in left]
    endings = (next((e for e in _endings(module) if e not in taken), None) for module in modules)
    patterns = [rf"re:(.*\.)?{re.escape(e)}$" for e in endings if e and not re.match(_ALWAYS_LEFT, e)]
    return list(dict.fromkeys(["lm_head", *modules, f"re:{_ALWAYS_LEFT}", *patterns]))
