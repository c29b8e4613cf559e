"""Registers are kept, start with any values, and get new inputs in every cycle."""

import pytest

from .units import CLOCKED, assert_refused, assert_verdict, decoder

pytestmark = pytest.mark.long

TICK = "always @(posedge clk)"
VALID = ("--in-valid", "go", "--out-valid", "done")


def two_stages(more="assign wrong = 0;", ports="input clk", code="second", edge="posedge"):
    return decoder(
        f"reg [3:0] first, second; always @({edge} clk) {{first, second}} <= {{i_codes, first}}; {more}",
        ports,
        code,
    )


@pytest.mark.parametrize("edge", ["posedge", "negedge"])
def test_a_pipeline_is_proved_at_its_own_latency(prove, edge):
    outcome = prove(two_stages(edge=edge), *CLOCKED, "--latency", 2)
    assert_verdict(outcome, "PROVED", "Latency 2, from any state of its 8 register bits")


@pytest.mark.parametrize("latency", [0, 1, 3])
def test_any_other_latency_is_refuted(prove, latency):
    outcome = prove(two_stages(), *CLOCKED, "--latency", latency)
    assert_verdict(outcome, "REFUTED", "Check --latency")
    assert "unreachable" not in outcome.out or latency == 0


def test_a_bit_that_skips_a_stage_is_refuted(prove):
    """With its registers as wires, or with its inputs held, this unit would be right."""
    outcome = prove(two_stages(code="{first[3], second[2:0]}"), *CLOCKED, "--latency", 2)
    assert_verdict(outcome, "REFUTED", "operands in cycle 0 and the results in cycle 2", "cycle 1: i_codes=")


def test_a_registers_initial_value_is_not_trusted(prove):
    outcome = prove(decoder(f"reg r = 0; {TICK} r <= r; assign wrong = r;", "input clk"), *CLOCKED)
    assert_verdict(outcome, "REFUTED", "first values of registers", "may be unreachable")


def test_two_registers_with_one_input_may_start_apart(prove):
    text = decoder(f"reg r, s; {TICK} {{r, s}} <= {{2{{i_codes[0]}}}}; assign wrong = r != s;", "input clk")
    assert_verdict(prove(text, *CLOCKED), "UNFINISHED", "may be unreachable")


@pytest.mark.parametrize(
    ("events", "active", "option"),
    [("", "rst", "--reset"), (" or posedge rst", "rst", "--reset"), (" or negedge rst", "!rst", "--reset-n")],
)
def test_a_failure_counts_as_refuted_only_if_a_run_from_reset_has_it(prove, events, active, option):
    def unit(after_reset, later):
        body = f"reg r; always @(posedge clk{events}) if ({active}) r <= {after_reset}; else r <= {later};"
        return prove(decoder(f"{body} assign wrong = r;", "input clk, rst"), *CLOCKED, option, "rst")

    assert_verdict(unit(0, "r"), "UNFINISHED", "may be unreachable, and in no short run from reset")
    for outcome in (unit(1, "r"), unit(0, "r || i_codes == 9")):
        assert_verdict(outcome, "REFUTED")
        assert "unreachable" not in outcome.out


def test_a_reset_of_the_wrong_polarity_is_named(prove):
    def unit(events, *options):
        body = f"reg [3:0] r; always @(posedge clk{events}) if (!rst) r <= 0; else r <= i_codes;"
        text = decoder(f"{body} assign wrong = 0;", "input clk, rst", "r")
        return prove(text, *CLOCKED, "--latency", 1, *options)

    assert_verdict(unit("", "--reset", "rst"), "REFUTED", "No result depends on the operands", "polarity")
    assert_refused(unit(" or negedge rst", "--reset", "rst"), "held in reset")
    assert_refused(unit(" or negedge rst", "--tie", "rst=0"), "held in reset")
    assert_verdict(unit(" or negedge rst", "--tie", "rst=1"), "PROVED")


def test_a_fault_that_takes_long_to_reach_is_never_proved(prove):
    body = f"reg [19:0] n; {TICK} n <= rst ? 0 : n + 1; assign wrong = &n;"
    assert_verdict(prove(decoder(body, "input clk, rst"), *CLOCKED, "--reset", "rst"), "UNFINISHED")


def with_valid(done):
    body = f"reg [3:0] held; reg was; {TICK} begin was <= go; if (go) held <= i_codes; end"
    return decoder(f"{body} assign wrong = 0, done = {done};", "input clk, go, output done", "held")


def test_only_valid_operands_are_checked(prove):
    assert_verdict(prove(with_valid("was"), *CLOCKED, "--latency", 1, *VALID), "PROVED", "2 proved")
    assert_verdict(prove(with_valid("was"), *CLOCKED, "--latency", 1), "REFUTED", "Free in every cycle: go")


@pytest.mark.parametrize("done", ["0", "1", "go", "was && held != 7"])
def test_a_result_that_is_dropped_or_invented_is_refuted(prove, done):
    outcome = prove(with_valid(done), *CLOCKED, "--latency", 1, *VALID)
    assert_verdict(outcome, "REFUTED", "refuted    valid", "proved     values")


def test_the_clock_and_the_latency_must_fit_the_unit(prove):
    assert_refused(prove(two_stages()), "give its --clock")
    assert_refused(prove(decoder(), "--latency", 1), "no registers")
