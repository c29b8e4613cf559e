"""`make cuda-matrix`: build the GPU kernels with NVRTC, audit it, and count instructions. It needs no GPU.

Each module is compiled as CuPy would compile it. Its PTX must have no flushing or approximate arithmetic and
no multiply-add that the source did not ask for, and its machine code no spills.
"""

import argparse
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from refquant.accumulators import Input
from refquant.accumulators.catalog import accumulators
from refquant.accumulators.inputs import TF32, parse_scales
from refquant.floats import FLOAT16, FLOAT32, FLOAT_TYPES, float_dtype
from refquant.formats import DETERMINISTIC_ROUNDINGS, FORMATS, P3109_NAMES, Cast, get_format
from refquant.recipes import get_recipe
from refquant.recipes.catalog import catalog
from refquant_backends.cuda import factors, sources, sweeps
from refquant_backends.cuda.geometry import DENSE_RUN, columns_a_thread, holds_columns, widest
from refquant_backends.cuda.module import OPTIONS, blackwell_options
from refquant_backends.kernels.products import Form

ARCHITECTURES = (80, 90, 100)
DTYPES = tuple(map(float_dtype, FLOAT_TYPES))
# Signed and unsigned, with infinities. The finite ones are of the kinds that FORMATS has.
SOME_P3109 = ("binary8p3se", "binary4p2ue")
# The most instructions an element that a kernel's main path may take on sm_90, from and to bfloat16.
BUDGETS = {
    "quantize": {"mxfp8_e4m3": 8, "mxfp4": 14, "nvfp4": 20},
    "columns": {"mxfp8_e4m3": 12, "mxfp4": 20, "nvfp4": 25},
    "dequantize": {"mxfp8_e4m3": 12, "mxfp4": 12, "nvfp4": 12},
    "fake_quantize": {"mxfp8_e4m3": 14, "mxfp4": 20, "nvfp4": 28},
}

# Everything in SASS that is not floating point, memory or control runs on the integer units.
_NOT_INTEGER = re.compile(r"F|H|D|MUFU|I2F|LD|ULD|ST|S2|CS2R|SHFL|BRA|BSSY|BSYNC|BAR|EXIT|NOP|WARPSYNC")
# rq_bin truncates a position to an integer. A subnormal one is in bin 0 whether or not it is flushed.
_HARMLESS = "cvt.rzi.ftz.s32.f32"
_UNUSED_FUNCTIONS = "--diag-suppress=177"


def find_nvdisasm():
    import nvidia

    bundled = [path for root in nvidia.__path__ for path in Path(root).glob("*/bin/nvdisasm")]
    return str(bundled[0]) if bundled else shutil.which("nvdisasm")


def why_unavailable():
    """What is missing of CuPy, NVRTC and the disassembler, or None."""
    try:
        nvrtc_version()
        return None if find_nvdisasm() else "nvdisasm is missing; install the extra test-cuda"
    except Exception as error:
        return f"CuPy or NVRTC is missing; install the extra test-cuda ({type(error).__name__})"


def nvrtc_version():
    from cupy_backends.cuda.libs import nvrtc

    return ".".join(map(str, nvrtc.getVersion()))


def cupy_options(architecture, options=OPTIONS):
    """What CuPy passes to NVRTC for our modules on such a device."""
    from cupy._core.core import assemble_cupy_compiler_options

    added = "-ftz=true", f"-arch=sm_{architecture}", "--device-as-default-execution-space"
    return (*assemble_cupy_compiler_options(options), *added)


@dataclass(frozen=True)
class Build:
    ptx: str
    cubin: bytes
    log: str


@cache
def build(text, architecture, options=OPTIONS):
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(text, "refquant.cu", (), ())
    try:
        given = *cupy_options(architecture, options), "--ptxas-options=-v", _UNUSED_FUNCTIONS
        nvrtc.compileProgram(program, given)
        # CuPy drops the last byte of both, taking it for a string's end.
        return Build(
            nvrtc.getPTX(program).decode(), nvrtc.getCUBIN(program) + b"\0", nvrtc.getProgramLog(program)
        )
    except nvrtc.NVRTCError:
        raise RuntimeError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def first_choice(text, architecture):
    """The arguments of `build` for the form of a module that the backend tries first on such a device."""
    if architecture >= 100 and sources.encodes_fp4(text):
        return sources.with_fp4_pairs(text), architecture, blackwell_options(architecture)
    return text, architecture


def needs_stack(text):
    """Whether it indexes a local array: a tree's partial sums, or the digits of a product or a transform."""
    indexed = r"^#define (RQ_TREE 1|RQ_LIMBS (?!1$)\d+|RQ_SUM_DIGITS \d+)$"
    return bool(re.search(indexed, text, re.MULTILINE))


def audit(built, stack=False):
    """What is wrong with a build, as a list of texts. `stack` allows a stack frame, though no spill."""
    problems = [line for line in built.log.splitlines() if "warning" in line]
    problems += re.findall(r"[1-9]\d* bytes spill (?:stores|loads)", built.log)
    problems += [] if stack else re.findall(r"[1-9]\d* bytes stack frame", built.log)
    problems += re.findall(r"\S+\.(?:ftz|approx|full)\b\S*", built.ptx.replace(_HARMLESS, ""))
    not_asked_for = re.sub(r"// begin inline asm.*?// end inline asm", "", built.ptx, flags=re.DOTALL)
    # The assembler is free to fuse a sum or product that names no rounding mode.
    problems += re.findall(r"\b(?:fma|mad)\S*\.b?f\d\d\S*|\b(?:add|sub|mul)\.f\d\d", not_asked_for)
    return sorted(set(problems))


def disassemble(built, kernel):
    """The kernel's instructions in order, and the position of each label."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "module.cubin"
        path.write_bytes(built.cubin)
        listing = subprocess.run([find_nvdisasm(), "-c", path], capture_output=True, text=True, check=True)
    body = listing.stdout.split(f"\n.text.{kernel}:")[1].split("//-----")[0]
    instructions, labels = [], {}
    for label, instruction in re.findall(r"^(\S+):$|^\s+/\*\w+\*/\s+(.*?)\s*;", body, re.MULTILINE):
        if label:
            labels[label] = len(instructions)
        else:
            instructions.append(instruction)
    return instructions, labels


def main_path(instructions, labels):
    """The opcodes on the longest path from entry to exit that makes no call. The kernel must have no loop.

    Calls lead to the rare cases: blocks that the fast paths refuse, and the slow half of a division.
    """
    paths = {}  # from each position; None where every path makes a call
    for position, instruction in reversed(list(enumerate(instructions))):
        guarded, opcode, operands = re.match(r"(@\S+\s+)?(\S+)(.*)", instruction).groups()
        onward = [paths.get(position + 1)]
        if opcode.startswith("BRA"):
            target = labels[re.search(r"`\((.*)\)", operands)[1]]
            onward = [paths.get(target), *(onward if guarded or "," in operands else [])]
        elif opcode == "EXIT":
            onward = [(), *(onward if guarded else [])]
        elif opcode.startswith(("CALL", "RET")) and not guarded:
            onward = []
        longest = max((path for path in onward if path is not None), key=len, default=None)
        paths[position] = None if longest is None else (opcode, *longest)
    return paths[0]


def counted_kernel(work, recipe, dtype):
    """For a key of BUDGETS: the module's text, the kernel's name, and the elements that one thread takes."""
    (run,) = recipe.block
    if work == "dequantize":
        return sources.dense_dequantizer(recipe, dtype), "rq_dequantize_runs", DENSE_RUN
    if work == "fake_quantize":
        return sources.fused_quantizer(recipe, dtype, "runs", run, dtype), "rq_fake_runs", run
    if work == "columns":
        elements = run * columns_a_thread(recipe.element.bits)
        return sources.fused_quantizer(recipe, dtype, "columns", run), "rq_quantize_columns", elements
    return sources.fused_quantizer(recipe, dtype, "runs", run), "rq_quantize_runs", run


def count_instructions(recipe_name, dtype_name="bfloat16", work="quantize", architecture=90):
    """Instructions an element on a kernel's main path: all, and the integer ones."""
    text, kernel, elements = counted_kernel(work, get_recipe(recipe_name), float_dtype(dtype_name))
    path = main_path(*disassemble(build(*first_choice(text, architecture)), kernel))
    return len(path) / elements, sum(not _NOT_INTEGER.match(opcode) for opcode in path) / elements


def product_forms():
    """Each row of each built-in accumulator, with each operand that it lists on both sides."""
    for row in (row for unit in accumulators().values() for row in unit.table):
        elements = row.inputs or ("float32", "bfloat16", "float16", FORMATS["e4m3"])
        for element, scales in itertools.product(elements, row.scales or ("none", "e8m0/32")):
            if scales == "none" or not isinstance(element, str):
                operand = Input("float32" if element == TF32 else element, *(parse_scales(scales) or ()))
                yield from (Form(row, operand, operand, output) for output in row.output_types)
                if "float32" in row.output_types:
                    yield Form(row, operand, operand, "bfloat16", epilogue=True)


def cast_modules(full):
    """Every mode from float32, and the default one from the other types. `full` takes every pair."""
    for fmt in [*FORMATS.values(), *map(get_format, P3109_NAMES if full else SOME_P3109)]:
        yield f"decode {fmt.name}", sources.decoder(fmt)
        modes = (*DETERMINISTIC_ROUNDINGS, "stochastic")[: 1 if fmt.table else None]
        for rounding, saturate, dtype in itertools.product(modes, (True, False), DTYPES):
            if full or dtype == FLOAT32 or (rounding == "ties_even" and saturate):
                name = f"encode {fmt.name} {rounding} saturate={saturate} {dtype}"
                yield name, sources.encoder(Cast(fmt, rounding, saturate), dtype)


def _fused_shapes(recipe, dtype, output, full):
    """The kernels and runs of the recipe's own block, or with `full` of any block."""
    if full:
        shapes = itertools.product(("runs", "teams", "columns"), (16, 32))
    elif recipe.block in ((16,), (32,)):
        shapes = [("runs", *recipe.block), ("columns", *recipe.block)]
    else:
        shapes = [("teams", 16 if recipe.block[-1:] == (16,) else 32)]
    for kernel, run in shapes if dtype.itemsize < 8 else ():
        held = holds_columns(run, recipe.element.bits, widest(dtype.itemsize, output))
        fits = kernel != "columns" or (held and not recipe.has_row_global)
        if fits and (kernel == "runs" or not recipe.error):
            yield kernel, run


def recipe_modules(full):
    """The fused kernel from each type, and the others from two types in turn. `full` takes all."""
    for number, whole in enumerate(catalog().values()):
        recipe = whole.replace(transform=None)
        for place, dtype in enumerate(DTYPES):
            if whole.transform:
                yield f"transform {whole.name} {dtype}", sources.transformer(whole.transform, dtype)
            if full or (number + place) % 2:
                yield f"dequantize {whole.name} {dtype}", sources.dequantizer(whole, dtype, (dtype, dtype))
                yield f"dense {whole.name} {dtype}", sources.dense_dequantizer(whole, dtype, (dtype, dtype))
                yield f"general {whole.name} {dtype}", sources.general_quantizer(recipe, dtype)
            for output in (None, *DTYPES) if full else (None, dtype):
                every_shape = full or (dtype.name == "bfloat16" and output is None)
                for shape in _fused_shapes(recipe, dtype, output, every_shape):
                    name = f"fused {whole.name} {dtype} {shape} output={output}"
                    yield name, sources.fused_quantizer(recipe, dtype, *shape, output)
                    if recipe.global_scale and (full or dtype.name == "bfloat16"):
                        yield f"{name} given", sources.fused_quantizer(recipe, dtype, *shape, output, True)
    for recipe in map(get_recipe, ("mxfp4", "mxfp8_e4m3", "nvfp4", "uint4_g128")):
        for dtype in DTYPES:
            noisy = recipe.with_cast("stochastic")
            yield f"general {recipe.name} stochastic {dtype}", sources.general_quantizer(noisy, dtype)
    for size in (2, 8, 32, 256):
        yield f"transform of {size}", sources.transformer("+-" * (size // 2), FLOAT32)


def all_modules(full=False):
    """The name and text of modules for each built-in format and recipe; then statistics and products."""
    yield "sweeps", sweeps.source()
    yield from cast_modules(full)
    yield from recipe_modules(full)
    for dtype in DTYPES:
        yield f"histogram {dtype}", sources.counter(dtype)
        for reduction in ("amax", "finite_amax", "min_max"):
            yield f"{reduction} {dtype}", sources.reducer(reduction, dtype)
        outputs = {dtype, FLOAT32} if dtype.itemsize == 2 else {dtype}
        for options in itertools.product(outputs, ("none", "integer", "e4m3"), {False, dtype == FLOAT16}):
            yield f"scale {dtype} {options}", sources.scaler(dtype, *options)
    for name, dtype in itertools.product(("fp8_row", "nvfp4", "nvfp4@te-2.20-row"), DTYPES[:3]):
        yield f"factors {name} {dtype}", factors.factors_text(get_recipe(name), dtype)
    for form in product_forms():
        name = f"matmul {form.unit.name} {form.a.describe()} {form.result} epilogue={form.epilogue}"
        yield name, sources.multiplier(form)


def _problems(text, architecture):
    try:
        forms = {(text, architecture), first_choice(text, architecture)}
        return [problem for form in forms for problem in audit(build.__wrapped__(*form), needs_stack(text))]
    except RuntimeError as error:
        return [str(error)]


def check_matrix(pattern, architectures, full=False):
    """Build and audit the modules whose names match. Returns whether all are sound."""
    names = {text: name for name, text in all_modules(full) if re.search(pattern, name)}
    jobs = list(itertools.product(names, architectures))
    print(f"building {len(names)} modules for {len(architectures)} architectures", file=sys.stderr)
    failed = 0
    with ProcessPoolExecutor() as pool:
        for (text, architecture), problems in zip(
            jobs, pool.map(_problems, *zip(*jobs, strict=True)), strict=True
        ):
            if problems:
                failed += 1
                print(f"{names[text]}, sm_{architecture}: {'; '.join(problems)}", flush=True)
    print(f"{len(jobs)} builds, {failed} with problems")
    return bool(jobs) and not failed


def print_counts():
    """Returns whether the counts are within their budgets."""
    print(f"instructions an element (integer ones in brackets), NVRTC {nvrtc_version()}")
    forms, within = (("bfloat16", 90), ("float16", 90), ("float32", 90), ("bfloat16", 100)), True
    print(f"work | recipe | budget | {' | '.join(f'{dtype} on sm_{number}' for dtype, number in forms)}")
    for work, budgets in BUDGETS.items():
        for name, budget in budgets.items():
            counts = [count_instructions(name, dtype, work, number) for dtype, number in forms]
            cells = [f"{total:.1f} ({integer:.1f})" for total, integer in counts]
            print(f"{work} | {name} | {budget} | {' | '.join(cells)}", flush=True)
            within &= counts[0][0] <= budget
    return within


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", action="store_true", help="only count instructions")
    parser.add_argument("--only", default="", metavar="REGEX", help="only modules whose names match")
    parser.add_argument("--full", action="store_true", help="every type with every mode and shape of kernel")
    parser.add_argument("--arch", type=int, action="append", help="such as 90; may be repeated")
    options = parser.parse_args()
    if reason := why_unavailable():
        print(reason, file=sys.stderr)
        return 2
    sound = options.counts or check_matrix(options.only, options.arch or ARCHITECTURES, options.full)
    return int(not (print_counts() and sound))


if __name__ == "__main__":
    sys.exit(main())
