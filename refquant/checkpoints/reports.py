"""What `quantize` and `audit` tell the user: tables, summaries and JSON."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

from ..errors import InvalidValueError
from ..files.staging import staged_file
from ..recipes import Recipe
from ..tiling import Shape
from ..version import __version__
from .audit.findings import COPIED, MATCH, MISCONFIGURED, MISSING, UNCHECKED, Finding
from .audit.job import Audit
from .audit.loading.checks import CONFIGS
from .layouts import OWN_LAYOUT
from .layouts.storing import SERVED_LAYOUT, find_storage
from .measure import SAMPLE_STEP, Error
from .quantize.job import Outcome
from .quantize.shards import Quantized

QUANTIZE_COLUMNS = ("tensor", "shape", "dtype", "bits", "error", "SQNR dB", "max error")
AUDIT_COLUMNS = ("tensor", "verdict", "recipe", "codes off", "scales off", "error", "notes")
NUMERIC_COLUMNS = ("bits", "error", "SQNR dB", "max error", "codes off", "scales off")
# The words for each kind of thing that an audit left unchecked, around the plural's ending.
_LEFT = {
    "not_compared": ("tensor", " that could not be compared"),
    "only_in_original": ("tensor", " that only the original has"),
    "only_in_quantized": ("array", " that the original lacks"),
    "not_chosen": ("tensor", " outside --tensor"),
    "configurations": ("configuration", ""),
}


def _shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _percent(error: Error) -> str:
    if not error.count:
        return "-"
    return f"{error.relative:.2%}" if error.relative < 100 else f"{100 * error.relative:.1e}%"


def _size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def quantize_row(row: Quantized) -> list[str]:
    size, error = math.prod(row.shape), row.error
    figures = [_percent(error), f"{error.sqnr:.2f}", f"{error.largest:.3g}"] if error.count else ["-"] * 3
    bits = f"{8 * row.bytes_after / size:.2f}" if size else "-"
    return [row.name, _shape(row.shape), row.dtype, bits, *("~" * row.sampled + text for text in figures)]


def _serving_advice(recipe: Recipe) -> str:
    try:
        find_storage(recipe)
    except InvalidValueError:
        return f" --layout {SERVED_LAYOUT}, which is for serving, cannot hold this recipe."
    return f" For serving, use --layout {SERVED_LAYOUT}."


def quantize_summary(outcome: Outcome, recipe: Recipe, out: Path) -> list[str]:
    rows = outcome.tensors
    before, after = sum(row.bytes_before for row in rows), sum(row.bytes_after for row in rows)
    lines = [
        f"Wrote {out}: {_plural(len(rows), 'tensor')} in {recipe.name}, {_size(before)} to {_size(after)}; "
        f"{outcome.copied} copied unchanged."
    ]
    if outcome.resumed:
        lines.append(f"Kept {_plural(outcome.resumed, 'finished shard')} from an earlier run.")
    if recipe.transform:
        lines.append("Errors are against the transformed input: decoding does not undo the transform.")
    if any(row.sampled for row in rows):
        lines.append(f"~ measured on one element in {SAMPLE_STEP}; --exact-error measures all.")
    if outcome.layout == OWN_LAYOUT:
        lines.append(f"Only refquant reads this layout.{_serving_advice(recipe)}")
    else:
        lines.append(f"The layout is {SERVED_LAYOUT}, which is the one to use for serving.")
    return lines


def quantize_warnings(outcome: Outcome, recipe: Recipe, out: Path) -> list[str]:
    lines, when = list(outcome.warnings), " after the transform" if recipe.transform else ""
    for row in outcome.tensors:
        if row.nan_blocks:
            blocks = _plural(row.nan_blocks, "block")
            lines.append(f"{row.name} has a NaN or an infinity in {blocks}{when}, which will decode to NaN")
        if row.overflowed_blocks:
            lines.append(
                f"{row.name} has {_plural(row.overflowed_blocks, 'block')} whose scale or zero point "
                "overflows its 16 bits, and so will not decode to finite values"
            )
    if out.suffix.lower() in (".npy", ".npz"):
        lines.append(f"{out} is safetensors, whatever its name; read it with refquant.load, not with numpy")
    return lines


def _audit_row(finding: Finding) -> list[str]:
    names = finding.recipes
    recipe = ("tied: " if len(names) > 1 else "") + ", ".join(names)
    counts = ["-" if count is None else str(count) for count in (finding.codes, finding.scales)]
    notes = list(finding.notes)
    if finding.zero_points:
        notes.append(f"zero points off: {finding.zero_points}")
    if finding.rows:
        notes.append(f"rows whose global scale or amax is off: {finding.rows}")
    if finding.transform:
        notes.append("error against the transformed original")
    if finding.first is not None:
        notes.append(f"first code off at {list(finding.first)}")
    return [finding.name, finding.verdict, recipe or "-", *counts, _percent(finding.error), "; ".join(notes)]


def audit_rows(audit: Audit) -> list[list[str]]:
    """Tensors that were copied unchanged are only counted."""
    return [_audit_row(finding) for finding in audit.findings if finding.verdict != COPIED]


def _left_unchecked(audit: Audit) -> dict[str, int]:
    """A head that only the original has is tied to the embeddings, and so was checked with them."""
    unchecked = [f.name for f in audit.findings if f.verdict == UNCHECKED]
    missing = [
        f.name for f in audit.findings if f.verdict == MISSING and not f.name.endswith("lm_head.weight")
    ]
    return {
        "not_compared": sum(name not in CONFIGS for name in unchecked),
        "only_in_original": len(missing),
        "only_in_quantized": audit.without_original,
        "not_chosen": audit.not_chosen,
        "configurations": sum(name in CONFIGS for name in unchecked),
    }


def audit_summary(audit: Audit) -> list[str]:
    tensors = [finding for finding in audit.findings if finding.name not in CONFIGS]
    verdicts = Counter(finding.verdict for finding in tensors)
    layouts = ", ".join(sorted({finding.layout for finding in tensors if finding.layout}))
    counts = ", ".join(f"{verdict} {count}" for verdict, count in verdicts.most_common())
    lines = [f"{_plural(len(tensors), 'tensor')}{layouts and ', layout '}{layouts}: {counts}."]
    if audit.activation_scales:
        lines.append(
            f"Finite and positive: {_plural(audit.activation_scales, 'scale')} of inputs or the KV cache."
        )
    left = [_plural(n, _LEFT[kind][0]) + _LEFT[kind][1] for kind, n in _left_unchecked(audit).items() if n]
    compared = [finding for finding in tensors if finding.layout and finding.verdict != UNCHECKED]
    if audit.passed and (names := audit.common_recipes) and all(f.verdict == MATCH for f in compared):
        tied = " (tied: these weights cannot tell them apart)" if len(names) > 1 else ""
        which = (
            f"What was compared, {_plural(len(compared), 'quantized tensor')},"
            if left
            else "Every quantized tensor"
        )
        lines.append(f"{which} matches {', '.join(names)}{tied}.")
    if left:
        lines.append(f"Left unchecked: {', '.join(left)}.")
    if any(finding.verdict == MISCONFIGURED for finding in audit.findings):
        lines.append("A loader that follows the configuration will fail, or misread the file.")
    return lines


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _later_fields(finding: Finding) -> dict[str, Any]:
    """What version 2 of the report adds. A report in which all of it would be null stays at version 1."""
    return {
        "zero_points_differing": finding.zero_points,
        "row_globals_differing": finding.rows,
        "transform": finding.transform,
    }


def _record(finding: Finding) -> dict[str, Any]:
    error = finding.error
    return {
        "name": finding.name,
        "verdict": finding.verdict,
        "layout": finding.layout,
        "shape": finding.shape,
        "recipes": finding.recipes,
        "codes_differing": finding.codes,
        "scales_differing": finding.scales,
        "first_difference": finding.first,
        "relative_error": _finite(error.relative),
        "sqnr_db": _finite(error.sqnr),
        "max_error": _finite(error.largest) if error.count else None,
        "notes": finding.notes,
    }


def write_audit(path: Path, audit: Audit, original: Path, quantized: Path, *, force: bool) -> None:
    """The audit as JSON. A figure that is not finite is null."""
    later = any(value is not None for finding in audit.findings for value in _later_fields(finding).values())
    later |= any(f.verdict == MISCONFIGURED or f.name in CONFIGS for f in audit.findings)
    report = {
        "format_version": 2 if later else 1,
        "refquant": __version__,
        "original": str(original),
        "quantized": str(quantized),
        "recipe": audit.asked.name if audit.asked else None,
        "passed": audit.passed,
        **({"left_unchecked": _left_unchecked(audit)} if later else {}),
        "tensors": [_record(f) | (_later_fields(f) if later else {}) for f in audit.findings],
    }
    with staged_file(path, force=force) as file:
        file.write(json.dumps(report, indent=2, allow_nan=False).encode() + b"\n")
