"""The job of `refquant audit`: pairing each stored tensor with its original."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import InvalidValueError, show
from ...files import LazyTensor, Tensors
from ...files.lazy import CHUNK
from ...files.reader import match_names, natural_order
from ...files.stored import LazyQuantized, read_contents
from ...recipes import Recipe
from ...registry import check_backend
from ..layouts import NO_SCALES, Found, find_foreign, is_activation_scale, own_layout
from ..layouts.table import checkpoint_layouts
from ..progress import Advance, Progress, ignore, run_all
from .comparing import PackedTask
from .copies import PlainTask, audit_plain
from .findings import DAMAGED, DIFFERS, MISCONFIGURED, MISSING, UNCHECKED, Finding
from .loading.checks import CONFIGS, check_configuration, check_scale
from .meanings import audit_stored
from .neighbours import with_neighbours

# Each of a group reads all the others, so a larger group's global scale is taken as stored.
MAX_FUSED = 8


@dataclass(frozen=True)
class AuditOptions:
    """The options of `refquant audit`."""

    recipe: Recipe | None = None
    include: Sequence[str] = ()
    backend: str = "auto"
    scheduler: str | None = None
    chunk: int = CHUNK


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    asked: Recipe | None
    not_chosen: int = 0  # tensors that --tensor leaves out
    without_original: int = 0  # arrays that only the quantized checkpoint has, and that are no scales
    activation_scales: int = 0  # those that are finite and positive

    @property
    def passed(self) -> bool:
        """Nothing is damaged or misconfigured, and each quantized tensor follows any recipe asked for."""
        verdicts = {finding.verdict for finding in self.findings}
        unconfirmed = self.asked and any(f.layout and f.verdict == UNCHECKED for f in self.findings)
        return not (verdicts & {DAMAGED, DIFFERS, MISCONFIGURED} or unconfirmed)

    @property
    def common_recipes(self) -> list[str]:
        """The recipes that match, or come nearest to, every quantized tensor that was compared."""
        lists = [f.recipes for f in self.findings if f.layout and f.verdict != UNCHECKED]
        return [name for name in lists[0] if all(name in names for names in lists)] if lists else []


def _stored(quantized: Tensors) -> dict[str, Found | LazyTensor]:
    """What the checkpoint holds, under the names of the originals."""
    contents = {name: content for shard in read_contents(quantized) for name, content in shard.items()}
    plain = {name: content for name, content in contents.items() if isinstance(content, LazyTensor)}
    found = list(find_foreign(plain))
    used = {part.name for entry in found for part in entry.parts}
    found += [own_layout(name, c) for name, c in contents.items() if isinstance(c, LazyQuantized)]
    if not found:
        raise InvalidValueError(
            f"{quantized.path} has no quantized tensor in a layout of refquant, ModelOpt, DeepSeek, GGUF, "
            "gpt-oss or compressed-tensors; the original comes first, and the quantized checkpoint second"
        )
    rest: dict[str, Found | LazyTensor] = {name: t for name, t in plain.items() if name not in used}
    return rest | {entry.name: entry for entry in found}


def _fusion_key(entry: Found | LazyTensor) -> tuple[str, bytes] | None:
    """Equal for the projections of one module, such as q, k and v, that store the same global scale."""
    if not isinstance(entry, Found) or not entry.meanings or (g := entry.meanings[0].global_scale) is None:
        return None
    module = entry.name.removesuffix(".weight").rpartition(".")[0]
    return module, g.tobytes()


def _is_bare_fp4(stored: LazyTensor, original: LazyTensor) -> bool:
    """Whether `stored` has a byte for every two elements of `original`."""
    if stored.dtype not in (np.uint8, np.int8) or not stored.shape or not original.is_float:
        return False
    return (*stored.shape[:-1], 2 * stored.shape[-1]) == original.shape


class _Pairing:
    def __init__(
        self,
        originals: Mapping[str, LazyTensor],
        stored: Mapping[str, Found | LazyTensor],
        settings: AuditOptions,
    ) -> None:
        self.originals, self.stored, self.settings = originals, stored, settings
        self.fused = defaultdict(list)
        for name, entry in stored.items():
            if (key := _fusion_key(entry)) and name in originals and originals[name].is_float:
                self.fused[key].append(originals[name])

    def _packed(self, entry: Found, original: LazyTensor | None) -> PackedTask | Finding:
        def unchecked(reason: str) -> Finding:
            return Finding(entry.name, DAMAGED if entry.damaged else UNCHECKED, entry.layout, notes=(reason,))

        if not entry.meanings:
            return unchecked(entry.problem)
        if original is None:
            return unchecked("the original has no tensor of this name")
        if not original.is_float:
            return unchecked(f"the original is {original.dtype}")
        key, s = _fusion_key(entry), self.settings
        group = self.fused[key] if key and len(self.fused[key]) <= MAX_FUSED else []
        fused = tuple(tensor for tensor in group if tensor is not original)
        turned = [original.transposed()] if len(original.shape) > 1 else []
        tasks = []
        for packed in entry.meanings:
            # transformers keeps gpt-oss's experts transposed once they are decoded.
            ways = [*turned, original] if entry.either_way_round else turned if packed.turned else [original]
            if fitting := tuple(tensor for tensor in ways if tensor.shape == packed.shape):
                tasks.append(
                    PackedTask(entry.name, entry.layout, packed, fitting, fused, s.recipe, s.backend, s.chunk)
                )
        if not tasks:
            return unchecked(f"it has shape {entry.meanings[0].shape}, and the original {original.shape}")
        return replace(tasks[0], others=tuple(tasks[1:]))

    def _absent(self, name: str) -> Finding:
        scales = (layout.keys_for(name).get("scales") for layout in checkpoint_layouts())
        if any(key in self.stored and key not in self.originals for key in scales):
            return Finding(name, DAMAGED, "unknown", notes=("it has scales, but its codes are missing",))
        return Finding(name, MISSING, notes=("only the original has it",))

    def pair(self, name: str) -> PackedTask | PlainTask | Finding | None:
        """The task for a name, or its finding where there is nothing to compare."""
        entry, original = self.stored.get(name), self.originals.get(name)
        if entry is None:
            return self._absent(name)
        if isinstance(entry, Found):
            return self._packed(entry, original)
        # A model's own parameter may have such a name, and any sign.
        is_scale = is_activation_scale(name) and (original is None or not check_scale(original))
        if is_scale and (finding := check_scale(entry)):
            return finding
        if original is None:
            return None
        if _is_bare_fp4(entry, original):
            return Finding(name, DAMAGED, "unknown", notes=(NO_SCALES,))
        if entry.shape != original.shape:
            note = f"it is {entry.dtype} {entry.shape} with no scales, and the original {original.shape}"
            return Finding(name, UNCHECKED, "unknown", notes=(note,))
        return PlainTask(name, entry.anchored(), original, self.settings.chunk)


def _audit_tensor(task: PackedTask | PlainTask, *, advance: Advance) -> Finding:
    with np.errstate(all="ignore"):  # a damaged file may hold any bits
        return audit_stored(task, advance) if isinstance(task, PackedTask) else audit_plain(task, advance)


def _merged(findings: list[Finding], configured: list[Finding]) -> list[Finding]:
    """One finding for each name. Damage comes before what a configuration says."""
    found = {finding.name: finding for finding in findings}
    for new in configured:
        if old := found.get(new.name):
            verdict = old.verdict if old.verdict == DAMAGED or new.verdict == UNCHECKED else new.verdict
            new = replace(old, verdict=verdict, notes=(*old.notes, *new.notes))
        found[new.name] = new
    return sorted(found.values(), key=lambda finding: natural_order(finding.name))


def audit_checkpoint(
    original: Tensors, quantized: Tensors, settings: AuditOptions, progress: Progress = ignore
) -> Audit:
    """A finding for each tensor of `quantized`, and for each that only `original` has."""
    if settings.scheduler is None:  # a cluster's workers judge for themselves
        check_backend(settings.backend)
    stored = _stored(quantized)
    originals = {name: tensor.anchored() for name, tensor in original.items()}
    # A lone tensor is named after its file, which may have been renamed.
    if len(originals) == len(stored) == 1:
        originals = dict(zip(stored, originals.values(), strict=True))
    every = sorted(originals.keys() | stored.keys(), key=natural_order)
    names = match_names(every, settings.include, quantized.path) if settings.include else every
    pairs = list(map(_Pairing(originals, stored, settings).pair, names))
    tasks = [pair for pair in pairs if isinstance(pair, PackedTask | PlainTask)]
    findings = [pair for pair in pairs if isinstance(pair, Finding)]
    comparable = any(isinstance(task, PackedTask) for task in tasks)
    if not comparable and not any(f.verdict == DAMAGED for f in findings):
        reasons = (f"{show(f.name)}: {f.notes[0]}" for f in findings if f.verdict == UNCHECKED)
        raise InvalidValueError(
            f"no quantized tensor of {quantized.path} can be held against {original.path}; "
            + next(reasons, "--tensor matches none")
        )
    sizes = [task.original.nbytes for task in tasks]
    findings += run_all(_audit_tensor, tasks, sizes, settings.scheduler, progress)
    findings = list(with_neighbours(findings, {t.name: t.packed for t in tasks if isinstance(t, PackedTask)}))
    configured = list(check_configuration(quantized.folder, stored, originals)) if quantized.folder else []
    if settings.include:
        chosen = {*names, *CONFIGS}
        configured = [finding for finding in configured if finding.name in chosen]
    original.check_unchanged()  # a verdict is about the files as they are now
    quantized.check_unchanged()
    alone = [is_activation_scale(name) for name, pair in zip(names, pairs, strict=True) if pair is None]
    counts = len(every) - len(names), alone.count(False), alone.count(True)
    return Audit(_merged(findings, configured), settings.recipe, *counts)
