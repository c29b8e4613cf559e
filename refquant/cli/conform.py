"""`refquant conform`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from ..compare.waivers import read_waivers
from ..conformance.run import conform
from ..conformance.selection import choose_signatures, default_jobs, observed_types
from ..conformance.targets import find_target
from ..errors import check_integer
from ..executors import open_executor
from ..vectors.operations import OPERATIONS
from ..vectors.stream import parse_shard
from .console import progress
from .options import (
    INPUT_HELP,
    LEVEL_HELP,
    ForceOption,
    JsonOption,
    JunitOption,
    NanOption,
    RoundingOption,
    SchedulerOption,
    check_reports,
    option,
    write_reports,
)

_CLUSTER_WINDOW = 256  # tasks under way at once
_OPS = ", ".join(name for name, op in OPERATIONS.items() if op.callable)


def command(
    target: Annotated[
        str,
        typer.Argument(metavar="TARGET", help="A backend, file.py:function, module:function or a program."),
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGUMENT...]", help="A program's.")
    ] = None,
    scheme: Annotated[
        list[str] | None, option("--scheme", "SCHEME", "A format or recipe; may be repeated.")
    ] = None,
    op: Annotated[list[str] | None, option("--op", "OP", f"One of {_OPS}.")] = None,
    input_type: Annotated[list[str] | None, option("--input", "TYPE", INPUT_HELP)] = None,
    level: Annotated[str, option("--level", "LEVEL", LEVEL_HELP)] = "standard",
    rounding: RoundingOption = None,
    no_saturate: Annotated[bool, typer.Option("--no-saturate", help="The target does not saturate.")] = False,
    nan: NanOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on any difference in bits.")] = False,
    waivers: Annotated[Path | None, option("--waivers", "FILE", "Known differences, with reasons.")] = None,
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
    force: ForceOption = False,
) -> None:
    """Test an implementation against the reference, and name the cause if it differs."""
    found = find_target(target, arguments or (), timeout)
    cast = {"rounding": rounding, "saturate": False if no_saturate else None, "nan": nan}
    signatures = choose_signatures(found, scheme or (), op or (), input_type or (), level, **cast)
    accepted = read_waivers(waivers) if waivers else []
    part = parse_shard(shard)
    workers = default_jobs(found, level) if jobs is None else check_integer("--jobs", jobs, 1, 1024)
    check_reports(json, junit, force=force, inputs=[*filter(None, [waivers]), *found.files])

    pool = (
        open_executor(scheduler, workers=workers) if scheduler is not None or workers > 1 else nullcontext()
    )
    with pool as executor, progress("conform") as advance:
        report = conform(
            found,
            signatures,
            level=level,
            seed=seed,
            shard=part,
            strict=strict,
            limit=limit,
            waivers=accepted,
            observed=[] if op else observed_types(found, signatures),
            executor=executor,
            window=2 * workers if scheduler is None else _CLUSTER_WINDOW,
            progress=advance,
        )

    write_reports(report.as_text(), {json: report.as_json, junit: report.as_junit}, force=force)
    if not report.passed:
        raise typer.Exit(1)
