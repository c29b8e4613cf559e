"""`make sv-matrix`: every SystemVerilog model through Verilator, against the reference.

Each model must pass -Wall. It then gets the whole golden set of level standard, which for a cast from 16 bits
holds every input, and random bit patterns. Flags and intermediates are compared too. Many models share one
C++ build. Long dot products, which take too long to build, go through Icarus. It exits 1 on any difference.
"""

import argparse
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from refquant.errors import InvalidValueError
from refquant.formats import FORMATS, P3109_NAMES, ROUNDINGS, get_format
from refquant.golden.dumps import HexLayout
from refquant.golden.hex import hex_words
from refquant.golden.sv_model import MAX_MODEL_LANES, sv_model_files
from refquant.recipes import Recipe, catalog
from refquant.vectors.operations import make_signature
from refquant.vectors.signature import DTYPES
from refquant.vectors.stream import batches
from tests.golden.test_dot_model import golden
from tests.reference.random_recipes import random_recipe
from tests.rtl import dot_cases
from tests.rtl.patterns import random_data
from tests.rtl.simulate import check_patterns

RANDOM_ELEMENTS = 2**16
ICARUS_LANES = 128  # a dot product of this many lanes or more is not built
ICARUS_VECTORS = 4096  # in one run

PORT = """\
#include "verilated.h"
struct Port { const char* file; void* bytes; int digits; bool is_input; };
void run(Port* ports, int count, void (*evaluate)(void*), void* model);
"""
# Reads a line of each operand's file, and writes one of each result's.
DRIVER = """\
#include <fstream>
void run(Port* ports, int count, void (*evaluate)(void*), void* model) {
  std::vector<std::fstream> files;
  for (int p = 0; p < count; p++)
    files.emplace_back(ports[p].file, ports[p].is_input ? std::ios::in : std::ios::out);
  for (std::string line;;) {
    for (int p = 0; p < count; p++) {
      auto* bytes = static_cast<unsigned char*>(ports[p].bytes);
      const int digits = ports[p].digits;
      if (ports[p].is_input) {
        if (!std::getline(files[p], line)) return;
        memset(bytes, 0, (digits + 1) / 2);
        for (int i = 0; i < digits; i++) {
          const char c = line[digits - 1 - i];
          bytes[i / 2] |= (c <= '9' ? c - '0' : c - 'a' + 10) << i % 2 * 4;
        }
        continue;
      }
      if (ports[p - 1].is_input) evaluate(model);
      line.assign(digits + 1, '\\n');
      for (int i = 0; i < digits; i++)
        line[digits - 1 - i] = "0123456789abcdef"[bytes[i / 2] >> i % 2 * 4 & 15];
      files[p] << line;
    }
  }
}
"""


def casts(names, every_mode):
    """With `every_mode` false, the modes take turns. The other options always do."""
    modes = list(itertools.product(ROUNDINGS, (True, False)))
    turns, widths = itertools.cycle([*modes, modes[0]]), itertools.cycle([8, 1, 32])
    policies = itertools.cycle(["zero", "max", "error", "max", "zero"])
    rules = itertools.cycle(["before", "before", "after"])
    for name in names:
        fmt = get_format(name)
        yield make_signature(fmt, op="decode")
        for dtype in (*DTYPES, "float64"):
            for mode, saturate in modes[:2] if fmt.table else modes if every_mode else [next(turns)]:
                options = (
                    {"random_width": next(widths)} if mode == "stochastic" else {"tininess": next(rules)}
                )
                options |= {"rounding": mode, "saturate": saturate, "nan": next(policies)}
                yield make_signature(fmt, dtype=dtype, **options)


def recipes(op):
    for dtype, recipe in itertools.product(DTYPES, catalog().values()):
        signature = make_signature(recipe, op=op, dtype=dtype)
        yield make_signature(recipe, op=op, dtype=dtype, lanes=min(signature.lanes, MAX_MODEL_LANES))


def users_recipes(count):
    """The tests' random recipes, in short blocks."""
    for seed in range(count):
        recipe = Recipe.from_dict(random_recipe(seed))
        recipe = recipe.replace(block=max(len(recipe.transform or ""), 4))
        for op in ("quantize", "dequantize"):
            width = 1 + seed % 32 if recipe.rounding == "stochastic" and op == "quantize" else None
            yield make_signature(recipe, op=op, dtype=DTYPES[seed % 3], random_width=width)


GROUPS = {
    "casts": lambda: casts(FORMATS, every_mode=True),
    "quantize": lambda: recipes("quantize"),
    "dequantize": lambda: recipes("dequantize"),
    "users": lambda: users_recipes(150),
    "p3109": lambda: casts(P3109_NAMES, every_mode=False),
    "fake_quantize": lambda: recipes("fake_quantize"),
    "units": lambda: dot_cases.distinct(dot_cases.catalog_units()),
    "exact_dots": lambda: dot_cases.distinct(dot_cases.catalog_schemes()),
    "users_units": lambda: map(dot_cases.random_signature, range(200)),
}


class Builder:
    """Verilator's run-time library and the driver, compiled once, and then programs of many models."""

    def __init__(self, folder):
        self.folder = folder
        root = self.run("verilator", "--getenv", "VERILATOR_ROOT").strip()
        compiler = shutil.which("clang++") or "g++"
        self.compile = [compiler, "-w", "-I.", f"-I{root}/include", f"-I{root}/include/vltstd"]
        (folder / "library.cpp").write_text('#include "verilated.cpp"\n#include "verilated_threads.cpp"\n')
        (folder / "driver.cpp").write_text(PORT + DRIVER)
        self.run(*self.compile, "-c", "library.cpp")
        self.run(*self.compile, "-c", "-O1", "driver.cpp")

    def run(self, *command):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode or done.stderr:
            raise RuntimeError(f"{command[0]}: {done.stderr[:2000]}")
        return done.stdout

    def translate(self, number, signature, fields):
        """One model as C++, with the statement that runs it."""
        (self.folder / "model.sv").write_text(sv_model_files(signature, fields, HexLayout())["model.sv"])
        name = f"V{number}"
        # A dot product has a generate loop over its lanes, which may be 16 times as long as the count.
        unrolled = -(-signature.lanes // 16) if signature.op.multiplies else 1
        options = ["--cc", "-Wall", "--unroll-count", str(unrolled), "--prefix", name, "--Mdir", "cpp"]
        self.run(shutil.which("verilator_bin") or "verilator", *options, "model.sv")
        ports = [
            f'{{"{f.name}.hex", &m->i_{f.name}, {f.digits}, true}}'
            if f in signature.operands
            else f'{{"{f.name}.out", &m->o_{f.name}, {f.digits}, false}}'
            for f in fields
        ]
        return (
            f"case {number}: {{ auto* m = new {name}; Port ports[] = {{{', '.join(ports)}}}; "
            f"run(ports, {len(ports)}, [](void* m) {{ static_cast<{name}*>(m)->eval(); }}, m); return 0; }}\n"
        )

    def link(self, statements, optimize):
        """optimize: the functions that all lanes share are worth it. The rest never is."""
        files = {True: "", False: ""}
        for path in sorted(self.folder.glob("cpp/*.cpp")):
            files[optimize and "unit__DepSet" in path.name] += f'#include "{path}"\n'
        (self.folder / "shared.cpp").write_text(files[True])
        self.run(*self.compile, "-c", "-O1", "shared.cpp")
        main = (
            f"int main(int, char** argv) {{ switch (atoi(argv[1])) {{\n{''.join(statements)}}} return 1; }}\n"
        )
        (self.folder / "main.cpp").write_text(PORT + files[False] + main)
        self.run(
            *self.compile,
            "main.cpp",
            "shared.o",
            "library.o",
            "driver.o",
            "-pthread",
            "-latomic",
            "-o",
            "models",
        )
        shutil.rmtree(self.folder / "cpp")

    def difference(self, number, signature, fields, parts):
        """Words for the first result of a model that is not as in `parts`, or None."""
        texts = {f.name: b"".join(hex_words(part[f.name], f) for part in parts) for f in fields}
        for field in signature.operands:
            (self.folder / f"{field.name}.hex").write_bytes(texts[field.name])
        self.run("./models", str(number))
        for field in fields[len(signature.operands) :]:
            if (actual := (self.folder / f"{field.name}.out").read_bytes()) != texts[field.name]:
                pairs = enumerate(itertools.zip_longest(actual.split(), texts[field.name].split()))
                row, (got, wanted) = next((row, pair) for row, pair in pairs if pair[0] != pair[1])
                given = {f.name: texts[f.name].split()[row] for f in signature.operands}
                return f"{given} gives {field.name} {got}, not {wanted}"
        return None


def difference_in_icarus(folder, signature, parts):
    """As `Builder.difference`."""
    data = {name: np.vstack([part[name] for part in parts]) for name in signature.fields}
    for start in range(0, len(data["a_codes"]), ICARUS_VECTORS):
        try:
            check_patterns(folder, signature, {k: v[start : start + ICARUS_VECTORS] for k, v in data.items()})
        except (AssertionError, pytest.fail.Exception) as error:
            return str(error)
    return None


def golden_parts(group, signature, fields, level):
    """The golden set. Nobody has aimed one at the random recipes."""
    return [] if group == "users" else [batch.with_fields(fields).data for batch in batches(signature, level)]


def has_every_input(signature, parts):
    """Every 16-bit pattern, but for NaNs that the cast refuses."""
    every = np.arange(2**16, dtype=np.uint16)
    wanted = every[~(np.isnan(signature.fields["input"].values(every)) & signature.cast.refuses_nan)]
    return np.isin(wanted, np.concatenate([part["input"].ravel() for part in parts])).all()


def check(builder, group, signatures, level, counts):
    """One build's models."""
    built = {}
    for number, signature in enumerate(signatures):
        fields = tuple(signature.fields.values())
        try:
            if signature.op.multiplies and signature.lanes >= ICARUS_LANES:
                sv_model_files(signature, fields, HexLayout())  # which may refuse it
                built[number] = signature, fields, None
            else:
                built[number] = signature, fields, builder.translate(number, signature, fields)
        except (InvalidValueError, RuntimeError) as error:
            outcome = "refused" if isinstance(error, InvalidValueError) else "FAILED"
            counts[outcome] += 1
            print(f"{outcome}: {signature.describe()}: {error}", flush=True)
    if statements := [statement for *_, statement in built.values() if statement]:
        builder.link(statements, group in ("quantize", "fake_quantize"))
    for number, (signature, fields, statement) in built.items():
        parts = golden_parts(group, signature, fields, level)
        rows = RANDOM_ELEMENTS // max(signature.lanes, 4)
        counts.update({"models": 1, "golden vectors": sum(len(part[fields[0].name]) for part in parts)})
        counts["random vectors"] += rows
        if signature.is_cast and signature.float_dtype.itemsize == 2:
            counts["casts on every 16-bit input"] += int(has_every_input(signature, parts))
        if signature.op.multiplies:
            beyond = dot_cases.beyond_the_set(signature, golden(signature, "smoke"), rows // 2)
        else:
            beyond = random_data(signature, fields, rows)
        if statement:
            words = builder.difference(number, signature, fields, [*parts, beyond])
        else:
            words = difference_in_icarus(builder.folder, signature, [*parts, beyond])
        if words:
            counts["FAILED"] += 1
            print(f"FAILED: {signature.describe()}: {words}", flush=True)
        print(f"{group}: {dict(counts)} after {signature.describe()}", file=sys.stderr, flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=f"some of {', '.join(GROUPS)}")
    parser.add_argument("--only", default="", help="a regular expression for the models' descriptions")
    parser.add_argument("--level", default="standard")
    options, total = parser.parse_args(arguments), Counter()
    with tempfile.TemporaryDirectory() as folder:
        builder = Builder(Path(folder))
        for group in options.groups:
            counts = Counter()
            signatures = (s for s in GROUPS[group]() if re.search(options.only, s.describe()))
            while some := list(itertools.islice(signatures, 35)):
                check(builder, group, some, options.level, counts)
            print(f"{group}: {', '.join(f'{count} {what}' for what, count in counts.items())}", flush=True)
            total += counts
    return int(bool(total["FAILED"]) or not total["models"])


if __name__ == "__main__":
    sys.exit(main())
