"""The `refquant` command. Each subcommand is the function `command` in the module of its name."""

import gc
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import RefquantError, printable, unknown_name
from ..version import __version__

COMMANDS = (
    "quantize",
    "vectors",
    "verify",
    "prove",
    "conform",
    "probe",
    "audit",
    "calibrate",
    "explain",
    "formats",
    "recipes",
    "accumulators",
    "layouts",
    "backends",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"refquant {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The bit-exact reference for low-precision quantization.

    Exit status: 0 for success, 1 for a mismatch, 2 for bad usage or input.
    """


def _build(arguments: Sequence[str]) -> typer.Typer:
    """The application, with only the command that is about to run imported."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    first = arguments[0]
    if first not in COMMANDS and not first.startswith("-"):
        raise unknown_name("command", first, COMMANDS)
    for name in [first] if first in COMMANDS else COMMANDS:
        module = importlib.import_module(f".{name}", __name__)
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        summary = (module.command.__doc__ or "").partition("\n")[0]  # typer would cut it short
        app.command(name, context_settings=settings, short_help=summary)(module.command)
    return app


def _fail(message: object) -> int:
    print(f"refquant: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)
    return 2


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    print(f"refquant: warning: {printable(str(message))}", file=sys.stderr)


def _discard_reports(arguments: list[str]) -> None:
    """A command line that does not parse must leave no old verdict either."""
    if arguments[0] in ("verify", "conform", "audit"):
        from .reports import discard_old_reports

        own: list[str] = []
        for word in takewhile(lambda word: word != "--", arguments):
            own += word.split("=", 1) if word.startswith("--") else [word]
        paths = [Path(value) for name, value in pairwise(own) if name in ("--json", "--junit")]
        with suppress(OSError):
            discard_old_reports(*paths, force="--force" in own)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    arguments = list(arguments) or ["--help"]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _build(arguments)(arguments, prog_name="refquant", standalone_mode=False)
        sys.stdout.flush()
    except RefquantError as error:
        return _fail(error)
    except BrokenPipeError:  # as in `refquant recipes | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except SystemExit as stop:  # typer turns a broken pipe into status 1, which here means a mismatch
        if not isinstance(stop.__context__, BrokenPipeError):
            raise
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        return _fail(f"out of memory: {error}")
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        # Usage errors are click's, which typer bundles in some versions and imports in others.
        if not hasattr(error, "format_message"):
            raise
        _discard_reports(arguments)
        return _fail(error.format_message())
    return status if isinstance(status, int) else 0


def main() -> None:
    gc.freeze()  # what has been imported stays, so the collector need not search it again
    # Unwinding, instead of dying on the spot, lets a terminated run remove its partial output.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # as by nohup
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII terminal cannot show § or every tensor's name
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
