"""checker.sv passes exactly what `refquant verify` passes, and works in a simulation."""

import itertools
import subprocess

import numpy as np
import pytest

from refquant.compare.verdicts import STANDARDS, Rules, judge
from refquant.golden.dumps import HexLayout
from refquant.golden.sv_checker import domain, sv_checker_files
from refquant.golden.sv_model import sv_model_files
from refquant.proving.circuit import Circuit
from refquant.proving.elaboration import Source, elaborate
from refquant.proving.programs import programs
from refquant.proving.proof import assumptions_netlist, checker_netlist
from refquant.recipes import get_recipe
from refquant.vectors.batch import Batch
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches
from tests.helpers import bits
from tests.rtl.simulate import needs, quietly

pytestmark = pytest.mark.long

ACCEPTS = [(), ("open",), ("same-value",), ("open", "same-value")]
RULES = [Rules(accept, standard) for accept, standard in itertools.product(ACCEPTS, STANDARDS)]
SHORT = {"dtype": "bfloat16", "lanes": 3}
SIGNATURES = {
    "mxfp4": ("mxfp4", SHORT),
    "cast": ("e5m2", SHORT | {"saturate": False}),
    "dequantize": ("mxfp4", SHORT | {"op": "dequantize"}),
    "integer sum": ("e4m3", {"op": "dot", "lanes": 2, "output": "integer"}),
}
WIDE_SIGNATURES = {
    "nvfp4": ("nvfp4", SHORT),
    "zero point": ("uint4_g128", {"dtype": "float16", "lanes": 3}),
    "float scale": ("fp8_1x128", {"lanes": 2}),
    "fake_quantize": ("mxfp4", SHORT | {"op": "fake_quantize"}),
    "transform": (get_recipe("mxfp4").replace(transform="+-++"), {"dtype": "bfloat16", "lanes": 4}),
    "stochastic": ("mxfp4", SHORT | {"rounding": "stochastic", "random_width": 4}),
    "whole block": ("mxfp8_e4m3", {"dtype": "float16"}),
    "dot": ("mxfp4", {"op": "dot", "lanes": 2}),
}


def signature_of(name):
    scheme, options = (SIGNATURES | WIDE_SIGNATURES)[name]
    return make_signature(scheme, **options)


@pytest.mark.parametrize(
    ("scheme", "op", "words"),
    [
        ("e2m1", "encode", ["no input is NaN"]),
        ("mxfp4", "quantize", []),
        ("mxfp4", "dequantize", []),
        ("nvfp4", "dequantize", ["scales are not negative", "global is finite and positive"]),
    ],
)
def test_the_assumed_domain_holds_every_golden_vector_and_not_everything(scheme, op, words):
    signature = make_signature(scheme, op=op, dtype="bfloat16", lanes=2)
    assert list(domain(signature)) == words
    with programs(60) as tools:
        netlist = assumptions_netlist(tools, signature, ())
    holds = netlist.logic.all(netlist.outputs["holds"])
    data = Batch.join(list(batches(signature, "smoke"))).data
    assert simulate(netlist, signature.operands, data, [holds]).all()
    for field in signature.operands:
        ones = data | {field.name: data[field.name] | 2**field.bits - 1}
        restricted = any(field.name in text for text in words)
        assert simulate(netlist, signature.operands, ones, [holds]).any() != restricted


def simulate(netlist, fields, data, literals, reverse=False):
    """The value of each literal for each vector."""
    values, count = dict.fromkeys(netlist.logic.inputs, 0), len(data[fields[0].name])
    for field in fields:
        patterns = data[field.name][:, :: -1 if reverse else 1]
        for place, literal in enumerate(
            netlist.inputs.get(f"i_{field.name}") or netlist.inputs[f"o_{field.name}"]
        ):
            column = (patterns[:, place // field.bits] >> place % field.bits & 1).astype(np.uint8)
            values[literal] = int.from_bytes(np.packbits(column, bitorder="little"), "little")
    table = netlist.logic.simulate(values, count)
    return np.array([[table[literal] >> row & 1 for row in range(count)] for literal in literals], bool)


def every_checker(folder, signature, layout):
    """One netlist of rq_checks under all of RULES. Bit n of `passes` is the verdict under the nth."""
    ports = [f"{'i' if f in signature.operands else 'o'}_{f.name}" for f in signature.chosen_fields()]
    declared = [
        f"input [{f.width - 1}:0] {port}" for f, port in zip(signature.chosen_fields(), ports, strict=True)
    ]
    lines = [f"module all_rules ({', '.join(declared)}, output [7:0] passes);"]
    for n, rules in enumerate(RULES):
        given = [
            int("open" in rules.accept),
            int("same-value" in rules.accept),
            int(rules.standard == "mx-1.1"),
        ]
        lines += [f"wire [{f.lanes - 1}:0] {f.name}_{n};" for f in signature.results]
        links = [f".{port}({port})" for port in ports] + [
            f".{f.name}_ok({f.name}_{n})" for f in signature.results
        ]
        lines.append(f"rq_checks #({', '.join(map(str, given))}) u{n} ({', '.join(links)});")
        lines.append(f"assign passes[{n}] = &{{{', '.join(f'{f.name}_{n}' for f in signature.results)}}};")
    (folder / "checker.sv").write_text(sv_checker_files(signature, layout)["checker.sv"])
    (folder / "all.sv").write_text("\n".join([*lines, "endmodule\n"]))
    with programs(60) as tools:
        return elaborate(Source([folder / "checker.sv", folder / "all.sv"], "all_rules"), tools, own=True)[0]


def other_results(batch, draws):
    """The right results, and others that are wrong, equal in value, or open."""
    signature, rows = batch.signature, np.arange(len(batch))
    right = {field.name: batch.data[field.name] for field in signature.results}
    yield right
    for field in signature.results:
        lanes, sign = draws.integers(field.lanes, size=len(batch)), 1 << field.bits - 1
        old = right[field.name][rows, lanes]
        anything = draws.integers(2**field.bits, size=len(batch)).astype(old.dtype)
        for new in (old ^ 1, old ^ sign, anything, old & 0, old & 0 | sign, old | sign - 1):
            changed = right[field.name].copy()
            changed[rows, lanes] = new
            yield right | {field.name: changed}
            if field.name == "scales":  # the codes that go with this scale
                yield right | {
                    "scales": changed,
                    "codes": bits(batch.trace(scale=field.typed(changed))["codes"]),
                }


@pytest.mark.parametrize(
    "name", [*SIGNATURES, *(pytest.param(name, marks=pytest.mark.wide) for name in WIDE_SIGNATURES)]
)
def test_the_checks_pass_what_verify_passes(tmp_path, name):
    """§3.3, §3.4 and §7.11, under every --accept and --standard."""
    signature, layout = signature_of(name), HexLayout(reverse_lanes=name in ("mxfp4", "cast", "zero point"))
    netlist, batch = every_checker(tmp_path, signature, layout), Batch.join(list(batches(signature, "smoke")))
    answers = list(other_results(batch, np.random.default_rng(0)))
    actual = {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}
    batch, counts, fields = Batch.join([batch] * len(answers)), set(), signature.chosen_fields()
    verdicts = simulate(netlist, fields, batch.data | actual, netlist.outputs["passes"], layout.reverse_lanes)
    for rules, passes in zip(RULES, verdicts, strict=True):
        expected = ~rules.failing[judge(batch, actual, {}, rules).verdicts]
        wrong = np.flatnonzero(passes != expected)[:1]
        assert not len(wrong), (rules, batch.take(wrong).data, {k: v[wrong] for k, v in actual.items()})
        assert 0 < expected.sum() < len(batch)
        counts.add(expected.sum())
    assert len(counts) >= {"mxfp4": 6, "nvfp4": 6, "integer sum": 1}.get(name, 2)


@pytest.mark.parametrize("name", ["mxfp4", pytest.param("transform", marks=pytest.mark.wide)])
def test_it_is_proved_that_all_checks_pass_only_the_models_results(tmp_path, name):
    signature, circuit = signature_of(name), Circuit()
    (tmp_path / "model.sv").write_text(
        sv_model_files(signature, signature.chosen_fields(), HexLayout())["model.sv"]
    )
    with programs(600) as tools:
        model, _ = elaborate(Source([tmp_path / "model.sv"], "rq_model"), tools, own=True)
        checker = checker_netlist(tools, signature, HexLayout(), Rules())
        ports = {port: circuit.free(len(word)) for port, word in checker.inputs.items()}
        expected, _ = model.cycle(circuit, {"i_input": ports["i_input"]})
        passes = circuit.all(itertools.chain(*checker.cycle(circuit, ports)[0].values()))
        pairs = [pair for port in expected for pair in zip(expected[port], ports[port], strict=True)]
        equal = circuit.all(circuit.either(a ^ flip, b ^ flip ^ 1) for a, b in pairs for flip in (0, 1))
        assert tools.solve(circuit.cone(circuit.both(passes, equal ^ 1))) is None
        assert tools.solve(circuit.cone(circuit.both(passes ^ 1, equal))) is None
        assert tools.solve(circuit.cone(passes)) is not None


BENCH = """
module tb;
  `include "params.svh"
  parameter int LATENCY = 2, FAULT = 0, ASSUMED = 1;
  logic clk = 0, reset = 1, valid = 0;
  logic [RQ_INPUT_WIDTH-1:0] inputs [0:RQ_COUNT-1], now, first, second;
  wire [RQ_CODES_WIDTH-1:0] codes;
  wire [7:0] scale;
  wire [31:0] checked;
  always @(posedge clk) {first, second} <= {now, first};
  rq_model unit (.i_input(second), .o_codes(codes), .o_scales(scale));
  wire [3:0] change = FAULT == 1 ? {3'd0, codes[7:4] == 4'd3} : FAULT == 2 && &scale ? 4'bx : 4'd0;
  rq_checker #(.LATENCY(LATENCY), .ACCEPT_OPEN(1)) check (
    .clk, .reset, .valid, .assumed(ASSUMED != 0), .i_input(now), .o_codes(codes ^ {change, 4'd0}),
    .o_scales(scale), .checked);
  initial begin
    $readmemh("input.hex", inputs);
    for (int n = -2; n < RQ_COUNT + 4; n++) begin
      {reset, valid, now} = {n < -1, n >= 0 && n < RQ_COUNT, inputs[n]};
      #1 clk = 1;
      #1 clk = 0;
    end
    $display("checked %0d of %0d", checked, RQ_COUNT);
  end
endmodule
"""


@needs("iverilog", "verilator")
def test_the_checker_in_a_simulation(golden, tmp_path):
    folder = golden("mxfp4", "--input", "bfloat16", "--lanes", "2", "--sv-model")
    (tmp_path / "tb.sv").write_text(BENCH)
    quietly(folder, "verilator", "--lint-only", "-Wall", "checker.sv")
    quietly(
        folder,
        "yosys",
        "-q",
        "-p",
        "read_verilog -formal -sv checker.sv; select -assert-count 3 t:$assert t:$check r:FLAVOR=assert %i",
    )

    def bench(*settings):
        files = "-o", tmp_path / "sim", "model.sv", "checker.sv", tmp_path / "tb.sv"
        quietly(folder, "iverilog", "-g2012", *(f"-Ptb.{each}" for each in settings), *files)
        done = subprocess.run(["vvp", "-n", tmp_path / "sim"], cwd=folder, capture_output=True, text=True)
        return done.returncode, done.stdout

    count = len((folder / "input.hex").read_text().split())
    assert bench() == (0, f"checked {count} of {count}\n")
    assert bench("FAULT=1", "ASSUMED=0") == (0, f"checked 0 of {count}\n")
    for setting, words in [
        ("FAULT=1", "codes, lane 1, is 2"),
        ("FAULT=2", "codes, lane 1, is x"),
        ("LATENCY=1", ""),
    ]:
        status, out = bench(setting)
        assert status == 1
        assert f"FAIL: {words}" in out


def test_a_recipes_name_stays_in_a_comment():
    name = 'x"\n*/ endmodule `include "y" // synthesis translate_off rq_z @{width} $finish'
    texts = [
        sv_checker_files(
            make_signature(get_recipe("mxfp4").replace(name=n, description=n), lanes=2), HexLayout()
        )
        for n in (name, "plain")
    ]
    (title, *rest), (_, *plain) = (text["checker.sv"].split("\n") for text in texts)
    assert rest == plain
    assert title.startswith("// ")
    assert "synthesis translate_off" not in title
