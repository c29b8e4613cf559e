"""The text of a SystemVerilog file: modules, the functions that they reach, and users' words in comments."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources

_CALL = re.compile(r"\b(rq_\w+)\(")
_LINE = 110
# As a function's first line. Verilator then compiles it once, and not for every lane that calls it.
SHARED = "/* verilator no_inline_task */"


def literal(text: str) -> str:
    """A user's text as a string literal that is also safe inside a comment.

    Even a space is an octal escape, since tools obey words such as "synthesis translate_off" in comments.
    """
    raw = text.encode("utf-8", "replace")
    safe = (chr(b) if bytes([b]).isalnum() or b in b"_-.@+" else f"\\{b:03o}" for b in raw)
    return f'"{"".join(safe)}"'


def comment(text: str, indent: str = "") -> str:
    """Our own words as lines of comment. A user's go through `literal` first."""
    prefix = f"{indent}// "
    lines = textwrap.wrap(text, _LINE - len(prefix), break_long_words=False, break_on_hyphens=False)
    return "".join(f"{prefix}{line}\n" for line in lines)


def number(value: int, width: int) -> str:
    """A bit pattern. A negative value is in two's complement."""
    return f"{width}'h{value % 2**width:0{-(-width // 4)}x}"


def function(name: str, about: str, width: int, inputs: Mapping[str, int], body: Iterable[str]) -> str:
    """A function of unsigned words. Its body declares its variables first, and assigns to `name`."""
    arguments = ", ".join(f"input [{bits - 1}:0] {argument}" for argument, bits in inputs.items())
    lines = "".join(f"  {line}\n" for part in body for line in part.splitlines())
    return f"{comment(about)}function automatic [{width - 1}:0] {name}({arguments});\n{lines}endfunction\n"


@cache
def functions_in(file: str) -> dict[str, str]:
    """The functions of a file in this folder, by name, each with the comment above it."""
    texts = re.findall(r"(?:^//.*\n)*^function (?s:.*?)^endfunction\n", _read(file), re.MULTILINE)
    return {_CALL.findall(text[text.index("function automatic") :])[0]: text for text in texts}


def _read(file: str) -> str:
    return resources.files(__package__).joinpath(file).read_text(encoding="utf-8")


@dataclass
class SvModule:
    """inputs, outputs: the width of each port, by its name with i_ or o_.

    signals: what an instance's port i_NAME is connected to, by NAME.
    """

    design: "SvFile"
    name: str
    about: str
    inputs: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    signals: dict[str, str] = field(default_factory=dict)
    body: list[str] = field(default_factory=list)

    def input(self, name: str, width: int) -> str:
        """Declare the port i_`name`."""
        self.inputs[f"i_{name}"] = width
        return self.signals.setdefault(name, f"i_{name}")

    def output(self, name: str, width: int, value: str, about: str = "") -> None:
        """Declare the port o_`name`, and drive it."""
        self.outputs[f"o_{name}"] = width
        self.add(f"assign o_{name} = {value};", about)

    def add(self, text: str, about: str = "") -> None:
        """Some lines. With `about` they start a paragraph, under that comment."""
        opening = "\n" * bool(self.body) + comment(about, "  ") if about else ""
        self.body.append(opening + textwrap.indent(text.rstrip("\n"), "  ") + "\n")

    def wire(self, name: str, width: int, value: str, about: str = "") -> str:
        self.add(f"wire [{width - 1}:0] {name} = {value};", about)
        return name

    def instantiate(self, module: "SvModule", about: str, count: int = 1, suffix: str = "") -> None:
        """`count` instances, whose outputs become `signals`. They share each signal as wide as its port.

        `suffix` tells their wires from those of other instances.
        """
        wires = {port[2:]: f"{port[2:]}{suffix}" for port in module.outputs}
        links = [f".{port}({self.signals[port[2:]]})" for port in module.inputs]
        links += [f".o_{name}({wire})" for name, wire in wires.items()]
        lines = [f"wire [{count * bits - 1}:0] {wires[port[2:]]};" for port, bits in module.outputs.items()]
        label = f"u_{module.name.removeprefix('rq_').removesuffix(suffix)}{suffix}"
        label += f" [{count - 1}:0]" * (count > 1)
        self.add("\n".join([*lines, f"{module.name} {label} (", "  " + ",\n  ".join(links), ");"]), about)
        self.signals |= wires

    def text(self) -> str:
        ports = [f"  input  wire [{bits - 1}:0] {name}" for name, bits in self.inputs.items()]
        ports += [f"  output wire [{bits - 1}:0] {name}" for name, bits in self.outputs.items()]
        body = "".join(self.body)
        if idle := [name for name in self.inputs if not re.search(rf"(?<![.\w]){name}\b", body)]:
            body += f"\n  // No result depends on this.\n  wire unused = &{{{', '.join(idle)}}};\n"
        head = f"{comment(self.about)}module {self.name} (\n" + ",\n".join(ports) + "\n);\n"
        return f"{head}{body}endmodule\n"


@dataclass
class SvFile:
    """One file. reverse_lanes: lane 0 is in the highest bits of a word. packages: their whole texts."""

    reverse_lanes: bool = False
    packages: list[str] = field(default_factory=list)
    functions: dict[str, str] = field(default_factory=lambda: dict(functions_in("float32.sv")))
    modules: dict[str, SvModule] = field(default_factory=dict)

    def module(self, name: str, about: str) -> SvModule:
        self.modules[name] = SvModule(self, name, about)
        return self.modules[name]

    def define(self, name: str, about: str, width: int, inputs: Mapping[str, int], *body: str) -> str:
        """Offer a function, as for `function`, and return its name."""
        self.functions[name] = function(name, about, width, inputs, body)
        return name

    def lane(self, word: str, index: str, bits: int, lanes: int) -> str:
        """The part of a word that holds the lane whose number is the expression `index`."""
        place = f"({lanes - 1} - {index})" if self.reverse_lanes else index
        return f"{word}[{bits} * {place} +: {bits}]"

    def _reach(self, text: str, found: dict[str, str]) -> None:
        """Add each function that `text` calls, after those that it calls itself."""
        for name in _CALL.findall(text):
            if name in self.functions and name not in found:
                self._reach(self.functions[name].replace(f"{name}(", "(", 1), found)
                found[name] = self.functions[name]

    def text(self, heading: str) -> str:
        """The whole file under some lines of comment: the functions, then the modules in order."""
        modules = [module.text() for module in self.modules.values()]
        found: dict[str, str] = {}
        self._reach("".join(modules), found)
        lint = "/* verilator lint_{} DECLFILENAME */\n"
        named = [lint.format("off"), *self.packages, *modules, lint.format("on")]
        return "\n".join([heading, *found.values(), *named])
