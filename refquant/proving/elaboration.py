"""From SystemVerilog to a netlist, by Yosys, with no value chosen for anything that is undefined."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from ..errors import InvalidValueError, show
from .misreadings import misreading
from .netlist import Netlist, read_blif
from .programs import NoAnswer, Programs
from .syntax import TEXT_DUMP, TREE_DUMP

LEAST_SECONDS = 600  # that Yosys gets, however little the solver does

_NAME = re.compile(r"[A-Za-z_][\w$]*", re.ASCII)
_VALUE = re.compile(r"[\w'+.-]+", re.ASCII)

# Parameters are set on an instance, since Yosys's -chparam makes every number unsigned.
_CHOOSE_TOP = """\
read_verilog -sv rq_instance.sv
hierarchy -check -top refquant_prove_instance
setattr -mod -set top 1 refquant_prove_instance/unit %M
delete refquant_prove_instance
tee -q -o headers dump -n
"""
_FLATTEN = """\
setattr -mod -unset keep_hierarchy
setattr -unset keep_hierarchy
flatten -wb
"""
# Yosys joins the two sides of an `assign` into one net, which would hide a second driver from `check`. So
# each gets a cell, before `proc` and after.
# No pass that may choose a value for an x runs before `setundef` has freed them all.
# No pass merges or removes registers, since that assumes something of their first values.
_TO_GATES = """\
tee -q -o arrays select -list w:*mem2reg_*_ADDR
read_verilog -sv rq_driver.sv
simplemap t:$buf
tee -q insbuf -buf refquant_prove_driver A Y
proc -noopt -norom
{flatten}hierarchy -check
tee -q -o assumptions select -list t:$assume t:$check r:FLAVOR=assume %i
chformal -remove
delete t:$print t:$scopeinfo
tee -q insbuf -buf refquant_prove_driver A Y
opt_clean
tee -q -o problems check
chtype -map refquant_prove_driver $_BUF_
tee -q -o loops check
setattr -unset init
techmap -max_iter 1 -map rq_undefined.sv
setundef -undriven -anyseq
opt_clean
{simplify}wreduce -keepdc t:* t:$*dff* %d
opt_clean
techmap
opt_clean -purge
write_blif -noalias netlist.blif
"""
_SLANG_OPTIONS = "-DSYNTHESIS --single-unit --no-implicit-memories --no-proc --timescale 1ns/1ps"
_SLANG_OPTIONS += " -Werror=port-width-expand -Werror=port-width-trunc"
_READER_LACKS = (
    " (if your own tools take it, try --slang: Yosys's reader lacks much of SystemVerilog, such as `import`, "
    "`return`, `inside` and unpacked ports)"
)
_DRIVER = "(* blackbox *) module refquant_prove_driver (input A, output Y); endmodule\n"


@dataclass(frozen=True)
class Source:
    """A design. slang: read it with Yosys's read_slang, and not with read_verilog."""

    files: Sequence[Path]
    top: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    defines: Mapping[str, str] = field(default_factory=dict)
    includes: Sequence[Path] = ()
    slang: bool = False

    def __post_init__(self) -> None:
        for name in (self.top, *self.parameters, *self.defines):
            if not _NAME.fullmatch(name):
                raise InvalidValueError(f"{show(name)} is not a plain SystemVerilog name")
        for value in (*self.parameters.values(), *filter(None, self.defines.values())):
            if not _VALUE.fullmatch(value):
                raise InvalidValueError(
                    f"{show(value)} is not one number or word; set it in a wrapper module"
                )
        for path in self.files:
            if not path.is_file():
                raise InvalidValueError(f"{path} is not a file")
        for path in self.includes:
            if not path.is_dir():
                raise InvalidValueError(f"{path} is not a folder")


def _reading(source: Source, folder: Path, own: bool) -> tuple[str, dict[str, Path]]:
    """The commands that read the design, and the links that they use, so that no path is part of a script."""
    links = {f"rq_folder_{n}": path for n, path in enumerate([*source.includes, Path()])}
    options = [f"-I{link}" for link in links]
    options += [f"-D{name}" + f"={value}" * bool(value) for name, value in source.defines.items()]
    for n, path in enumerate(source.files):
        if re.fullmatch(r"[\w.+-]+", path.name, re.ASCII):  # then it finds the files beside it too
            links[f"rq_source_{n}"] = path.parent
            options.append(f"rq_source_{n}/{path.name}")
        else:
            links[f"rq_source_{n}.sv"] = path
            options.append(f"rq_source_{n}.sv")
    for link, path in links.items():
        (folder / link).symlink_to(path.absolute())
    given = ", ".join(f".{name}({value})" for name, value in source.parameters.items())
    instance = f"{source.top} {f'#({given})' * bool(given)} unit ();"
    (folder / "rq_instance.sv").write_text(f"module refquant_prove_instance; {instance} endmodule\n")
    if not source.slang:
        dump = "" if own else "-ppdump -dump_ast1 -no_dump_ptr "
        return f"read_verilog -sv -mem2reg -defer {dump}{' '.join(options)}\n{_CHOOSE_TOP}", links
    read = f"read_slang {_SLANG_OPTIONS} {' '.join(options)}"
    # -G passes over a name that is no parameter, so the instance is compiled first.
    trial = f"{read} rq_instance.sv --top refquant_prove_instance --ast-compilation-only\n" * bool(given)
    values = "".join(f" -G{name}={value}" for name, value in source.parameters.items())
    return f"{trial}{read} --top {source.top}{values}\n", links


def _check_widths(log: str) -> None:
    """Tools differ in whether the spare bits are 0 or z."""
    if match := re.search(r"Resizing cell port (\S+) from (\d+) bits to (\d+) bits", log):
        port = ".".join(match[1].split(".")[-2:])
        raise InvalidValueError(
            f"the port {show(port)} has a width of {match[3]}, and is connected to {match[2]}"
        )


def _check_names(log: str) -> None:
    """Yosys's own reader takes a name that it cannot find for a new wire, which is joined to nothing."""
    if match := re.search(r"Identifier `\\(\S*(?:\.|::)\S*)' is implicitly declared", log):
        raise InvalidValueError(
            f"Yosys's reader cannot find {show(match[1])}; bring a signal of another module through a port, "
            "keep structs out of functions and blocks, or use --slang"
        )


def _check_problems(report: str) -> None:
    """Of what Yosys's `check` finds, a net with no driver is free, and `read_blif` finds the real loops."""
    for warning in re.findall(r"^Warning: (.*)", report, re.MULTILINE):
        net = show(re.sub(r"^.*\.\\| ?:$", "", warning))
        if "Drivers conflicting with a constant" in warning:
            raise InvalidValueError("a net has more than one driver, and one of them is a constant")
        if "multiple conflicting drivers" in warning:
            raise InvalidValueError(f"{net} has more than one driver")
        if "is used but has no driver" not in warning and "found logic loop" not in warning:
            raise InvalidValueError(f"Yosys finds a problem in the design: {warning}")
    if "Found and reported" not in report:
        raise InvalidValueError("Yosys did not check the design's drivers")


def _with_paths(text: str, links: Mapping[str, Path]) -> str:
    return re.sub(r"rq_(source|folder)_\d+(\.sv)?", lambda link: str(links.get(link[0], link[0])), text)


def _failure(log: str, links: Mapping[str, Path], folder: Path) -> str:
    """slang's first error, or else Yosys's own, with the user's paths in it."""
    errors = [
        *re.findall(r".*\berror: .*", log),
        *re.findall(r".*ERROR: .*", log),
        log.strip().split("\n")[-1],
    ]
    # slang follows the links, and then gives the way to a file from the folder that it ran in.
    text = re.sub(r"^\.\./[^:]*", lambda way: os.path.normpath(folder.resolve() / way[0]), errors[0])
    text = _with_paths(text, links)
    if "No such command: read_slang" in text:
        return "this Yosys has no read_slang, which --slang needs; conda-forge's has it"
    text = re.sub(r"^rq_instance.sv:\d+: | referenced in module .\\refquant_prove_instance.*unit'", "", text)
    return text[:1000] or "Yosys failed, and printed nothing"


def elaborate(
    source: Source, programs: Programs, *, own: bool = False, simplify: bool = True
) -> tuple[Netlist, int]:
    """The design's netlist, and how many `assume` statements of its own were dropped.

    own: it is one of ours, and so combinational. Each of its modules is turned into gates only once.
    """
    folder = programs.new_folder()
    reading, links = _reading(source, folder, own)
    steps = _TO_GATES.format(flatten="" if own else _FLATTEN, simplify="opt_expr -keepdc\n" * simplify)
    (folder / "rq_driver.sv").write_text(_DRIVER)
    (folder / "rq_undefined.sv").write_bytes((resources.files(__package__) / "undefined.sv").read_bytes())
    (folder / "script.ys").write_text(reading + steps)
    seconds = max(programs.seconds, LEAST_SECONDS)
    try:
        status, printed = programs.run("yosys", "-Q", "-s", "script.ys", folder=folder, seconds=seconds)
    except NoAnswer as reason:
        raise InvalidValueError(f"{reason}, while elaborating {source.top}") from None

    def written(name: str) -> str:
        return (folder / name).read_text("utf-8", "replace") if (folder / name).exists() else ""

    log = TREE_DUMP.sub("", TEXT_DUMP.sub("", printed))
    _check_widths(log)
    _check_names(log)
    if status < 0:
        raise InvalidValueError(f"Yosys was ended by signal {-status}, while elaborating {source.top}")
    if status and not written("problems"):
        why = _failure(log, links, folder)
        if source.parameters and "defparam" in why:
            why += " (each --parameter must be a parameter of that module, and not a localparam)"
        if not (own or source.slang) and re.search("syntax error|resolve|Invalid nesting", why):
            why += _READER_LACKS
        if "$readmem" in why or "failed to open file" in why:
            why += " (its path must be absolute, or start from the folder of the source file)"
        raise InvalidValueError(f"{source.top} does not elaborate: {why}")
    _check_problems(written("problems"))
    if not (own or source.slang) and (fault := misreading(printed, written("headers"), written("arrays"))):
        raise InvalidValueError(_with_paths(fault, links))
    if simplify and "logic loop" in written("loops"):  # opt_expr can turn a loop into a constant
        return elaborate(source, programs, own=own, simplify=False)
    if status:
        raise InvalidValueError(f"{source.top} cannot be turned into gates: {_failure(log, links, folder)}")
    return read_blif(written("netlist.blif")), len(written("assumptions").splitlines())
