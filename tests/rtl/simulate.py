"""Running a model in a simulator, and the tools that must take it without a warning."""

import shutil
import subprocess

import numpy as np
import pytest

from refquant.golden.dumps import HexLayout
from refquant.golden.manifest import read_manifest
from refquant.golden.sv_model import sv_model_files


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def quietly(folder, *command):
    """Run a tool, which must succeed and say nothing."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout + done.stderr) == (0, ""), done.stdout + done.stderr


def lint(folder):
    """model.sv through Verilator, and through Yosys as far as a netlist with no latch, loop or memory."""
    quietly(folder, "verilator", "--lint-only", "-Wall", "model.sv")
    script = "read_verilog -sv model.sv; hierarchy -check -top rq_model; proc; opt_clean; check -assert"
    quietly(folder, "yosys", "-q", "-p", script + "; select -assert-none t:$*latch* t:$*ff* t:$mem*")


def _testbench(top, operands, results, count):
    lines = ["module tb;", "integer i;"]
    for field in (*operands, *results):
        kind = "logic" if field in operands else "wire"
        lines.append(f"{kind} [{field.width - 1}:0] {field.name}_port;")
        lines.append(f"logic [{field.width - 1}:0] {field.name}_words [0:{count - 1}];")
    links = [f".{'i' if f in operands else 'o'}_{f.name}({f.name}_port)" for f in (*operands, *results)]
    lines += [f"{top} model ({', '.join(links)});", "initial begin"]
    lines += [f'$readmemh("{f.name}.hex", {f.name}_words);' for f in operands]
    lines.append(f"for (i = 0; i < {count}; i = i + 1) begin")
    lines += [f"{f.name}_port = {f.name}_words[i];" for f in operands]
    lines += ["#1;", *(f"{f.name}_words[i] = {f.name}_port;" for f in results), "end"]
    lines += [f'$writememh("{f.name}.out", {f.name}_words);' for f in results]
    return "\n".join([*lines, "end", "endmodule", ""])


def _words(path):
    return [line for line in path.read_text().splitlines() if not line.startswith("//")]


def check_module(folder, top, operands, results, count):
    """Icarus runs a module of model.sv on the operands' hex files. It must give those of the results."""
    (folder / "tb.sv").write_text(_testbench(top, operands, results, count))
    quietly(folder, "iverilog", "-g2012", "-Wall", "-o", "tb.vvp", "model.sv", "tb.sv")
    quietly(folder, "vvp", "-n", "tb.vvp")
    for field in results:
        actual, expected = (_words(folder / f"{field.name}.{end}") for end in ("out", "hex"))
        assert len(actual) == len(expected) == count > 0
        if wrong := np.flatnonzero(np.array(actual) != np.array(expected)).tolist():
            given = {f.name: _words(folder / f"{f.name}.hex")[wrong[0]] for f in operands}
            pytest.fail(
                f"{field.name} is wrong in {len(wrong)} of {count} vectors; "
                f"{given} gives {actual[wrong[0]]}, not {expected[wrong[0]]}"
            )


def check_files(folder, signature, fields, count):
    operands = [field for field in fields if field in signature.operands]
    check_module(folder, "rq_model", operands, [field for field in fields if field not in operands], count)


def check_words(folder, text, top, operands, results):
    """A module of `text`. The operands and results are bit patterns, vectors x lanes, by their `Field`."""
    (folder / "model.sv").write_text(text)
    for field, patterns in (operands | results).items():
        (folder / f"{field.name}.hex").write_bytes(HexLayout().text(patterns, field))
    check_module(folder, top, list(operands), list(results), len(patterns))


def check_set(folder):
    """A golden set that was written with --sv-model, against its own model."""
    manifest = read_manifest(folder)
    check_files(folder, manifest.signature, manifest.fields, manifest.count)


def check_patterns(folder, signature, data, reverse_lanes=False):
    """A signature's model against `data`: the bit patterns of each field, shaped vectors x lanes."""
    fields, layout = tuple(f for f in signature.fields.values() if f.name in data), HexLayout(reverse_lanes)
    (folder / "model.sv").write_text(sv_model_files(signature, fields, layout)["model.sv"])
    for field in fields:
        (folder / f"{field.name}.hex").write_bytes(layout.text(data[field.name], field))
    check_files(folder, signature, fields, len(data[fields[0].name]))
