"""`refquant conform`."""

import dataclasses
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from ..arrays import as_float_dtype
from ..compare.waivers import read_waivers
from ..conformance.calling import Convention
from ..conformance.observing.run import conform_observer
from ..conformance.observing.schemes import OBSERVERS, parse_scheme
from ..conformance.run import conform
from ..conformance.selection import (
    choose_rules,
    choose_signatures,
    default_jobs,
    observed_types,
    place_layouts,
)
from ..conformance.targets import FunctionTarget, find_target
from ..errors import InvalidValueError, check_integer, refuse_options
from ..executors import open_executor
from ..formats import is_toml_path
from ..vectors.operations import OBSERVE, OPERATIONS, observes
from ..vectors.stream import STREAM, parse_shard
from .console import progress
from .options import (
    INPUT_HELP,
    LEVEL_HELP,
    STREAM_HELP,
    AcceptOption,
    AccumulatorOption,
    ArraysOption,
    BoundOption,
    ForceOption,
    JsonOption,
    JunitOption,
    NanOption,
    OutputOption,
    ProgramArguments,
    RandomWidthOption,
    RoundingOption,
    SchedulerOption,
    SecondOption,
    StandardOption,
    WaiversOption,
    WriteRecipeOption,
    flag,
    option,
)
from .reports import check_reports, discard_old_reports, write_behaviour, write_reports

_CLUSTER_WINDOW = 256  # tasks under way at once
_LAYOUT = "The layout for --op swizzle, or of a function's codes or scales; may be given once for each."
_OPS = ", ".join([*(name for name, op in OPERATIONS.items() if op.callable), OBSERVE])
_SCHEME = (
    "A format or recipe, or for matmul a float type; may be repeated. For observe, one of our observers."
)
_OBSERVE_TAKES = {
    *("--scheme", "--op", "--input", "--arrays", "--level", "--seed", "--timeout"),
    *("--strict", "--accept", "--waivers", "--limit", "--json", "--junit", "--force"),
}


def _refuse_others(context: typer.Context) -> None:
    """Refuse any option that was given, and that the test of an observer has no use for."""
    options = {p.opts[0]: context.get_parameter_source(p.name or "") for p in context.command.params}
    given = [name for name, source in options.items() if source and source.name == "COMMANDLINE"]
    others = {name: name.startswith("--") and name not in _OBSERVE_TAKES for name in given}
    refuse_options(f"with --op {OBSERVE}", others)


def command(
    context: typer.Context,
    target: Annotated[
        str,
        typer.Argument(metavar="TARGET", help="A backend, file.py:function, module:function or a program."),
    ],
    arguments: ProgramArguments = None,
    scheme: Annotated[list[str] | None, option("--scheme", "SCHEME", _SCHEME)] = None,
    op: Annotated[list[str] | None, option("--op", "OP", f"One of {_OPS}.")] = None,
    input_type: Annotated[list[str] | None, option("--input", "TYPE", INPUT_HELP)] = None,
    level: Annotated[str, option("--level", "LEVEL", LEVEL_HELP)] = "standard",
    rounding: RoundingOption = None,
    no_saturate: Annotated[bool, typer.Option("--no-saturate", help="The target does not saturate.")] = False,
    nan: NanOption = None,
    random_width: RandomWidthOption = None,
    accumulator: AccumulatorOption = None,
    second: SecondOption = None,
    output: OutputOption = None,
    bound: BoundOption = None,
    strict: Annotated[bool, flag("--strict", "Fail on any difference in bits.")] = False,
    accept: AcceptOption = None,
    standard: StandardOption = "mx-1.0",
    waivers: WaiversOption = None,
    shapes: Annotated[
        list[str] | None, option("--shapes", "KINDS", "Add ragged, strided, huge; or none.")
    ] = None,
    arrays: ArraysOption = "auto",
    packed: Annotated[bool, flag("--packed", "The function takes packed codes.")] = False,
    swizzled: Annotated[bool, flag("--swizzled", "The function's scales are swizzled.")] = False,
    layout: Annotated[list[str] | None, option("--layout", "LAYOUT", _LAYOUT)] = None,
    pass_global_scale: Annotated[bool, flag("--pass-global-scale", "Call the function as f(x, g).")] = False,
    stream: Annotated[int, option("--stream", "N", STREAM_HELP)] = STREAM,
    seed: Annotated[int, option("--seed", "N", "Chooses the random vectors.")] = 0,
    shard: Annotated[str, option("--shard", "K/N", "Run only the Kth of N shares.")] = "1/1",
    timeout: Annotated[
        float, option("--timeout", "SECONDS", "For each call of the target; default 120.")
    ] = 120,
    jobs: Annotated[int | None, option("--jobs", "N", "Run this many tasks at once on this machine.")] = None,
    scheduler: SchedulerOption = None,
    limit: Annotated[int, option("--limit", "N", "List at most this many mismatches; default 10.")] = 10,
    json: JsonOption = None,
    junit: JunitOption = None,
    write_recipe: WriteRecipeOption = None,
    force: ForceOption = False,
) -> None:
    """Test an implementation against the reference, and name the cause if it differs."""
    discard_old_reports(json, junit, force=force)
    found = find_target(target, arguments or (), timeout)
    known = tuple(read_waivers(waivers)) if waivers else ()
    if observes(op or ()):
        _refuse_others(context)
        if not scheme or len(scheme) > 1 or len(input_type or ()) > 1:
            raise InvalidValueError(
                f"op {OBSERVE} takes at most one --input, and one --scheme: {', '.join(OBSERVERS)}"
            )
        meant = parse_scheme(scheme[0])
        dtype = as_float_dtype(input_type[0] if input_type else "float32", "the input type").name
        found = dataclasses.replace(found, convention=Convention(arrays))
        rules = choose_rules(found, strict=True, accept=accept or (), waivers=known, limit=limit)
        check_reports(json, junit, force=force, inputs=[*filter(None, [waivers]), *found.files])
        with progress("conform") as advance:
            seen = conform_observer(
                found, meant, rules, dtype=dtype, level=level, seed=seed, progress=advance
            )
        write_reports(seen.as_text(), {json: seen.as_json, junit: seen.as_junit}, force=force)
        raise typer.Exit(0 if seen.passed else 1)
    convention = Convention(arrays, packed, swizzled, pass_global_scale)
    if convention != Convention() and not isinstance(found, FunctionTarget):
        raise InvalidValueError("only a function takes --arrays, --packed, --swizzled or --pass-global-scale")
    tested, convention = place_layouts(layout or (), op or (), convention)
    if convention != Convention() and not isinstance(found, FunctionTarget):
        raise InvalidValueError("only a function takes --layout without --op swizzle")
    found = dataclasses.replace(found, convention=convention)
    saturate = False if no_saturate else None
    cast = {"rounding": rounding, "saturate": saturate, "nan": nan, "random_width": random_width}
    product = {"accumulator": accumulator, "second": second, "output": output}
    signatures = choose_signatures(
        found, scheme or (), op or (), input_type or (), level, product, tested, **cast
    )
    if any(signature.op.multiplies for signature in signatures):
        refuse_options("with a product; its result's type is --output", {"--input": input_type})
    rules = choose_rules(
        found, strict=strict, accept=accept or (), standard=standard, waivers=known, limit=limit, bound=bound
    )
    if write_recipe and len(signatures) > 1:
        raise InvalidValueError("--write-recipe saves one behaviour, so name one scheme, op and input type")
    part = parse_shard(shard)
    workers = default_jobs(found, level) if jobs is None else check_integer("--jobs", jobs, 1, 1024)
    inputs = [
        *filter(None, [waivers]),
        *found.files,
        *map(Path, filter(is_toml_path, [*(scheme or ()), *(layout or ()), accumulator or "", second or ""])),
    ]
    check_reports(json, junit, write_recipe, force=force, inputs=inputs)

    alone = scheduler is None and workers == 1
    pool = nullcontext() if alone else open_executor(scheduler, workers=workers)
    with pool as executor, progress("conform") as advance:
        report = conform(
            found,
            signatures,
            rules,
            level=level,
            seed=seed,
            shard=part,
            stream=stream,
            shapes=shapes or (),
            observed=[] if op else observed_types(found, signatures),
            executor=executor,
            window=2 * workers if scheduler is None else _CLUSTER_WINDOW,
            progress=advance,
        )

    write_reports(report.as_text(), {json: report.as_json, junit: report.as_junit}, force=force)
    write_behaviour(write_recipe, report.tallies, force=force)
    if not report.passed:
        raise typer.Exit(1)
