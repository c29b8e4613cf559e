"""A cocotb test of the quantizer. Run this file to simulate it on Icarus: tb_cocotb.py BUILD [+PLUSARG...]"""

import sys
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

import refquant as rq

UNIT = "mxfp4_quantizer"


def lane_of(word: int, lane: int, bits: int) -> int:
    return (word >> (bits * lane)) & ((1 << bits) - 1)


def check(dut: Any, number: int, vector: dict[str, Any]) -> None:
    where, tags = f"vector {number}", f"({vector['id']}: {', '.join(vector['tags'])})"
    assert dut.out_valid.value == 1, f"{where} has no result"
    scale, codes = int(dut.out_scale.value), int(dut.out_codes.value)  # int() refuses x and z
    assert scale == vector["scales"], (
        f"{where} scale: expected {vector['scales']:02x}, got {scale:02x} {tags}"
    )
    for lane in range(32):
        x = lane_of(vector["input"], lane, 16)
        expected, actual = lane_of(vector["codes"], lane, 4), lane_of(codes, lane, 4)
        assert actual == expected, (
            f"{where} lane {lane}: input {x:04x}, expected {expected:x}, got {actual:x} {tags}"
        )


@cocotb.test()
async def golden_vectors(dut: Any) -> None:
    vectors = list(
        rq.golden_vectors("mxfp4", dtype="bfloat16", level=str(cocotb.plusargs.get("level", "standard")))
    )
    Clock(dut.clk, 10, unit="ns").start()
    dut.reset.value = 0
    dut.in_valid.value = 1
    await FallingEdge(dut.clk)
    for number, vector in enumerate(vectors):
        dut.in_data.value = vector["input"]
        await FallingEdge(dut.clk)
        check(dut, number, vector)
    cocotb.log.info("PASS: %d vectors", len(vectors))


def main(build: str = "build/cocotb", *plusargs: str) -> int:
    here = Path(__file__).resolve()
    runner = get_runner("icarus")
    runner.build(sources=[here.with_name(f"{UNIT}.sv")], hdl_toplevel=UNIT, build_dir=build, always=True)
    results = runner.test(test_module=here.stem, hdl_toplevel=UNIT, plusargs=list(plusargs))
    tests, failures = get_results(results)  # the runner itself returns normally after a failure
    return 1 if failures or not tests else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
