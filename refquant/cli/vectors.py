"""`refquant vectors`."""

import itertools
import sys
from pathlib import Path
from typing import Annotated, Any

from ..checkpoints.layouts import select_data
from ..errors import InvalidValueError, printable, refuse_options
from ..files import open_tensors
from ..files.dtypes import parse_shape
from ..golden.added import read_added
from ..golden.api import golden_signature
from ..golden.c_model import c_model_files
from ..golden.dumps import HexLayout
from ..golden.hex import format_lines
from ..golden.manifest import Manifest
from ..golden.sv_checker import sv_checker_files
from ..golden.sv_model import sv_model_files
from ..golden.writer import check_count, write_set
from ..registry import get_backend
from ..vectors.coverage import Coverage
from ..vectors.operations import OPERATIONS, choose_operation
from ..vectors.sample import common_dtype, sampled_batches
from ..vectors.stream import STREAM, batches, check_tags, parse_shard, without_tags
from .console import print_table, progress
from .options import (
    INPUT_HELP,
    LEVEL_HELP,
    STREAM_HELP,
    AccumulatorOption,
    DotOutputOption,
    DtypeOption,
    ForceOption,
    NanOption,
    NoAddendOption,
    RandomWidthOption,
    RoundingOption,
    SaturateOption,
    SchemeArgument,
    SecondOption,
    ShapeOption,
    TensorOption,
    flag,
    option,
)

_LANES = "Elements in a vector; by default 1, or a block. A dot product may have several blocks."
_TININESS = "Judge the underflow flag before (default) or after rounding."
_LAYOUT = "The layout for --op swizzle: a name that `refquant layouts` lists, or a file."
_ADD = "Also write these vectors: a line of hex operands each, as from `prove --save`."
_EXCLUDE = "Leave out the vectors with this tag; may be repeated."


def _print_summary(out: Path, manifest: Manifest, coverage: Coverage) -> None:
    print(printable(f"Wrote {manifest.count} vectors of {manifest.signature.describe()} to {out}"))
    print(f"Files: {' '.join(manifest.files)} manifest.json")
    print(f"Coverage: {coverage.bins - coverage.holes} of {coverage.bins} bins, {coverage.holes} holes")
    rows = []
    for name, group in coverage.to_dict().items():
        more = ["..."] * (group["bins"] - group["reached"] > 6)
        rows.append((name, group["bins"], group["reached"], ", ".join(group["holes"][:6] + more)))
    print_table(("kind", "bins", "reached", "holes"), rows, right=("bins", "reached"))


def command(
    scheme: SchemeArgument,
    out: Annotated[str, option("--out", "DIR", "The folder to write, or - for lines on standard output.")],
    op: Annotated[str | None, option("--op", "OP", f"{', '.join(OPERATIONS)}.")] = None,
    input_type: Annotated[str | None, option("--input", "TYPE", INPUT_HELP)] = None,
    level: Annotated[str | None, option("--level", "LEVEL", LEVEL_HELP)] = None,
    seed: Annotated[int, option("--seed", "N", "Chooses the random vectors, or the sample.")] = 0,
    count: Annotated[int | None, option("--count", "N", "Write this many vectors.")] = None,
    shard: Annotated[str | None, option("--shard", "K/N", "Write only the Kth of N shares.")] = None,
    lanes: Annotated[int | None, option("--lanes", "N", _LANES)] = None,
    rounding: RoundingOption = None,
    saturate: SaturateOption = None,
    nan: NanOption = None,
    random_width: RandomWidthOption = None,
    tininess: Annotated[str, option("--tininess", "WHEN", _TININESS)] = "before",
    exclude_tag: Annotated[list[str] | None, option("--exclude-tag", "TAG", _EXCLUDE)] = None,
    add: Annotated[list[Path] | None, option("--add", "FILE", _ADD)] = None,
    stream: Annotated[int | None, option("--stream", "N", STREAM_HELP)] = None,
    second: SecondOption = None,
    accumulator: AccumulatorOption = None,
    output: DotOutputOption = None,
    sum_bits: Annotated[int | None, option("--sum-bits", "N", "The width of an integer sum.")] = None,
    no_addend: NoAddendOption = False,
    source: Annotated[Path | None, option("--from", "FILE", "Sample the blocks of these tensors.")] = None,
    tensor: TensorOption = None,
    dtype: DtypeOption = None,
    shape: ShapeOption = None,
    layout: Annotated[str | None, option("--layout", "LAYOUT", _LAYOUT)] = None,
    backend: Annotated[str, option("--backend", "NAME", "Compute here, not on the reference.")] = "numpy",
    reverse_lanes: Annotated[bool, flag("--reverse-lanes", "Put lane 0 in the highest bits.")] = False,
    element_per_line: Annotated[bool, flag("--element-per-line", "Write one lane on each line.")] = False,
    flags: Annotated[bool, flag("--flags", "Also write exception flags.")] = False,
    intermediates: Annotated[bool, flag("--intermediates", "Also write amax and the scaled values.")] = False,
    json: Annotated[bool, flag("--json", "Also write vectors.json.")] = False,
    c_header: Annotated[bool, flag("--c-header", "Also write vectors.h.")] = False,
    lines: Annotated[bool, flag("--lines", "Also write vectors.txt, in TestFloat's style.")] = False,
    c_model: Annotated[bool, flag("--c-model", "Also write a C model with DPI-C imports.")] = False,
    sv_model: Annotated[bool, flag("--sv-model", "Also write model.sv and checker.sv.")] = False,
    force: ForceOption = False,
) -> None:
    """Write golden vectors for a testbench."""
    optional = {"json": json, "c-header": c_header, "lines": lines}
    operation = choose_operation(scheme, op, accumulator)
    if operation.multiplies:
        refuse_options(
            "with a dot product; its result's type is --output",
            {"--input": input_type not in (None, "float32")},
        )
    if source is None:
        refuse_options("without --from; the vectors' type is --input", {"--dtype": dtype})
        refuse_options("without --from", {"--tensor": tensor, "--shape": shape and not operation.matrices})
    else:
        refuse_options("with --from", {"--level": level, "--shard": shard, "--stream": stream})
    if not out:
        raise InvalidValueError("--out is empty; name a folder, or - for standard output")
    if out == "-":
        files = {"--json": json, "--c-header": c_header, "--c-model": c_model, "--sv-model": sv_model}
        refuse_options("with --out -", files)
        refuse_options(
            "with --out -", {"--reverse-lanes": reverse_lanes, "--element-per-line": element_per_line}
        )
    if not operation.on_backends or operation.multiplies or random_width:
        what = "stochastic rounding" if random_width else f"--op {operation.name}"
        elsewhere = backend not in ("numpy", "auto")
        refuse_options(f"with {what}, which only the reference offers", {"--backend": elsewhere})

    tensors = [] if source is None else select_data(open_tensors(source, dtype=dtype, shape=shape), tensor)
    input_type = input_type or (
        common_dtype(tensors) if operation.sampled_through == operation.name else "float32"
    )
    cast: dict[str, Any] = {"rounding": rounding, "saturate": saturate, "nan": nan}
    cast |= {"random_width": random_width, "tininess": tininess}
    cast["matrix"] = parse_shape(shape) if shape and source is None else None
    cast |= {"second": second, "accumulator": accumulator, "output": output}
    cast |= {"sum_bits": sum_bits, "addend": not no_addend, "layout": layout}
    signature = golden_signature(scheme, op=op, dtype=input_type, lanes=lanes, **cast)
    fields = signature.chosen_fields(flags, intermediates)
    hex_layout = HexLayout(reverse_lanes, element_per_line)
    texts = sv_model_files(signature, fields, hex_layout) if sv_model else {}
    texts |= sv_checker_files(signature, hex_layout) if sv_model else {}
    added = read_added(add or (), signature)
    excluded = check_tags(exclude_tag or ())
    engine = get_backend("numpy" if backend == "auto" else backend)

    with progress("vectors") as advance:
        origin: dict[str, Any]
        common: dict[str, Any] = {"count": count, "seed": seed, "backend": engine, "progress": advance}
        if source is None:
            share, level = parse_shard(shard or "1/1"), level or "standard"
            version = STREAM if stream is None else stream
            origin = {"level": level, "seed": seed, "stream": version}
            origin |= {"shard": list(share)} if shard else {}
            found = batches(signature, level, shard=share, stream=version, exclude=excluded, **common)
            check_count(signature, None if out == "-" else count, excluded)
        else:
            origin = {"source": source.absolute().name, "seed": seed}
            found = without_tags(sampled_batches(tensors, signature, **common), excluded)
        origin |= {"excluded_tags": excluded} if excluded else {}
        found = itertools.chain(found, added)
        if out == "-":
            sys.stdout.buffer.writelines(format_lines(batch.with_fields(fields), fields) for batch in found)
            return
        written = write_set(
            Path(out),
            signature,
            found,
            origin,
            fields=fields,
            layout=hex_layout,
            optional=[name for name, wanted in optional.items() if wanted],
            texts=(c_model_files(signature) if c_model else {}) | texts,
            force=force,
        )
    _print_summary(Path(out), *written)
