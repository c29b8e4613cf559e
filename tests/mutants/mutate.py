"""Mutants of `units`, or of another module like it, each with one site of the syntax tree changed.

The five kinds take turns. For each mutant a unit and one of its stages are drawn, then a site, then a
replacement. A draw that is broken outright or changes no bit on `inputs` is dropped, and another is drawn
from the same unit and stage while it has any left.
"""

import ast
import copy
import functools
import hashlib
import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tests.mutants import library_samples, library_units, samples
from tests.mutants import units as default_units
from tests.mutants.samples import RECIPES, Stream, code_values

__all__ = ["KINDS", "Mutant", "correct", "differs", "inputs", "mutants", "survey"]

KINDS = ("constant", "comparison", "shift", "order", "index")
# Only one unit has a global stage, so it is drawn more often than another unit's stage.
GLOBAL_WEIGHT = 3
COMPARISONS = {
    ast.Lt: (ast.LtE, ast.GtE),
    ast.LtE: (ast.Lt, ast.Gt),
    ast.Gt: (ast.GtE, ast.LtE),
    ast.GtE: (ast.Gt, ast.Lt, ast.Eq),
    ast.Eq: (ast.NotEq, ast.GtE, ast.LtE),
    ast.NotEq: (ast.Eq, ast.Gt, ast.Lt),
}
SHIFTS = {ast.LShift: ast.RShift, ast.RShift: ast.LShift}
OPPOSITES = {"minimum": "maximum", "maximum": "minimum", "max": "min"}


@dataclass(frozen=True)
class Mutant:
    """A unit with one fault.

    `change` reads "line before  =>  line after". `witness` holds arguments on which `function` differs from
    the correct unit. `strict_only` says that on all inputs it differs only in the sign of a zero, in which
    NaN it gives, in the finite scale of an all-zero block, or in quantizing a block that is not finite.
    Otherwise the witness shows a difference beyond those.
    """

    name: str
    scheme: str
    op: str
    stage: str
    change: str
    function: Callable = field(compare=False, repr=False)
    witness: tuple = field(compare=False, repr=False)
    strict_only: bool
    kind: str


def inputs(scheme, op, seed):
    """Yield argument tuples for a unit, the smallest first."""
    return (library_samples if (scheme, op) in library_units.UNITS else samples).inputs(scheme, op, seed)


def correct(scheme, op, units=default_units):
    """The unit without a fault."""
    return _quiet(units.UNITS[scheme, op])


def differs(got, expected):
    """Whether two results of a unit differ in any bit."""
    return any(a.tobytes() != b.tobytes() for a, b in zip(_arrays(got), _arrays(expected), strict=True))


def mutants(seed, count, units=default_units):
    """A reproducible list of mutants. A shorter list of the same seed is the start of a longer one."""
    return survey(seed, count, units)[0]


def survey(seed, count, units=default_units):
    """The mutants, and how many draws were dropped as "broken" and as "unchanged"."""
    rng = Stream("sites", seed)
    pools = {kind: _pools(units, kind) for kind in KINDS}
    cases = functools.cache(
        lambda unit: [(given, correct(*unit, units)(*given)) for given in inputs(*unit, seed)]
    )
    found, dropped, seen = [], Counter(), set()

    def draw(kind, unit, stage):
        scheme, op = unit
        for name, line, old, new in _drain(rng, pools[kind][unit, stage]):
            definition = _definitions(units)[name]
            before, after = (ast.unparse(node) for node in (line, _replace(line, old, new)))
            key = (scheme, name, definition.body.index(line), after)
            if before == after or key in seen:
                continue
            seen.add(key)
            function = _build(units, unit, _replace(definition, old, new))
            verdict, witness = _judge(unit, function, cases(unit))
            if witness is None:
                dropped[verdict] += 1
                continue
            label = f"{scheme}-{op}-{hashlib.sha256(repr(key).encode()).hexdigest()[:8]}"
            change = f"{before}  =>  {after}"
            return Mutant(
                label, scheme, op, stage, change, function, copy.deepcopy(witness), verdict == "strict", kind
            )
        return None

    turn = 0
    while len(found) < count:
        if not any(pools.values()):
            raise ValueError(f"there are only {len(found)} mutants, not {count}")
        kind = KINDS[turn % len(KINDS)]
        turn += 1
        while pools[kind]:
            cells = [cell for cell in pools[kind] for _ in range(GLOBAL_WEIGHT if cell[1] == "global" else 1)]
            cell = rng.choice(cells)
            if mutant := draw(kind, *cell):
                found.append(mutant)
                break
            del pools[kind][cell]
    return found, dropped


# Choosing a site.


def _pools(units, kind):
    """For each unit and stage, its sites of one kind, each a list of edits."""
    stage_of = {function.__name__: stage for stage, group in units.STAGES.items() for function in group}
    pools = {}
    for unit, function in units.UNITS.items():
        for name in sorted(_reachable(units, function.__name__)):
            for site_kind, edits in _sites(units, name):
                if site_kind == kind:
                    pools.setdefault((unit, stage_of[name]), []).append(list(edits))
    return pools


def _drain(rng, sites):
    """Take edits out at random: first a site, so that a wide mask counts no more than another constant."""
    while sites:
        index = rng.choice(range(len(sites)))
        edit = sites[index].pop(rng.choice(range(len(sites[index]))))
        if not sites[index]:
            del sites[index]
        yield edit


@functools.cache
def _definitions(units):
    """The functions' trees. A hexadecimal literal becomes a name, so that it is printed as it was written."""
    source = inspect.getsource(units)
    lines = source.splitlines()

    class KeepHex(ast.NodeTransformer):
        def visit_Constant(self, node):
            text = lines[node.lineno - 1][node.col_offset : node.end_col_offset]
            return ast.Name(text) if text.startswith("0x") else node

    tree = KeepHex().visit(ast.parse(source))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


@functools.cache
def _reachable(units, name):
    used = {node.id for node in ast.walk(_definitions(units)[name]) if isinstance(node, ast.Name)}
    return frozenset({name}).union(*(_reachable(units, other) for other in used & _definitions(units).keys()))


@functools.cache
def _sites(units, name):
    sites = []
    for line in _definitions(units)[name].body:
        for node, role in _walk(line, "constant"):
            rules = (_constants(node, role), _comparisons(node), _shifts(node), _orders(node), _indices(node))
            for kind, rule in zip(KINDS, rules, strict=True):
                if edits := [(name, line, node, new) for new in rule]:
                    sites.append((kind, edits))
    return sites


def _walk(node, role):
    """Each node, with the kind that may change it if it is a number."""
    yield node, role
    for child in ast.iter_child_nodes(node):
        if isinstance(node, ast.BinOp) and type(node.op) in SHIFTS and child is node.right:
            yield from _walk(child, "shift")
        elif isinstance(node, ast.Slice) or (isinstance(node, ast.keyword) and node.arg == "axis"):
            yield from _walk(child, "index")
        else:
            yield from _walk(child, "constant")


# The replacements of each kind.


def _constants(node, role):
    if role != "constant":
        return
    if isinstance(node, ast.Name) and node.id.startswith("0x"):
        value = int(node.id, 16)
        flips = [value ^ 1 << bit for bit in range(min(value.bit_length() + 1, 32))]
        for other in dict.fromkeys([value + 1, abs(value - 1), value * 2, value // 2, *flips]):
            yield ast.Name(f"0x{other:X}")
    elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        value = node.value
        half = value // 2 if isinstance(value, int) else value / 2
        yield from map(ast.Constant, dict.fromkeys([value + 1, value - 1, value * 2, half]))


def _comparisons(node):
    if isinstance(node, ast.Compare):
        for other in COMPARISONS[type(node.ops[0])]:
            yield _with(node, ops=[other()])


def _shifts(node):
    if isinstance(node, ast.BinOp) and type(node.op) in SHIFTS:
        yield _with(node, right=_plus(node.right, 1))
        yield _with(node, right=_plus(node.right, -1))
        yield _with(node, op=SHIFTS[type(node.op)]())


def _orders(node):
    if isinstance(node, ast.BinOp):
        left, op, right = node.left, node.op, node.right
        if isinstance(op, ast.Sub | ast.Div | ast.LShift | ast.RShift):
            yield ast.BinOp(right, op, left)
        if isinstance(left, ast.BinOp):
            yield ast.BinOp(left.left, left.op, ast.BinOp(left.right, op, right))
        if isinstance(right, ast.BinOp):
            yield ast.BinOp(ast.BinOp(left, op, right.left), right.op, right.right)
        if isinstance(op, ast.Div):
            yield ast.BinOp(left, ast.Mult(), ast.BinOp(_parse("np.float32(1)"), op, right))
        if (
            isinstance(op, ast.Div | ast.Mult)
            and isinstance(right, ast.BinOp)
            and isinstance(right.op, ast.Mult)
        ):
            yield ast.BinOp(ast.BinOp(left, op, right.right), op, right.left)
            yield ast.BinOp(ast.BinOp(left, op, right.left), op, right.right)
    elif _method(node) == "where":
        condition, yes, no = node.args
        yield _with(node, args=[condition, no, yes])
    elif _method(node) in OPPOSITES:
        yield _with(node, func=_with(node.func, attr=OPPOSITES[node.func.attr]))


def _indices(node):
    if isinstance(node, ast.keyword) and node.arg == "axis":
        yield _with(node, value=ast.Constant(abs(node.value.value - 1)))
    elif isinstance(node, ast.Slice):
        yield _with(node, lower=_plus(node.lower or ast.Constant(0), 1))
        if node.lower:
            yield _with(node, lower=_plus(node.lower, -1))
        yield _with(node, upper=ast.Constant(-1))
        yield _with(node, upper=ast.Constant(1))
        yield ast.Slice(None, None, ast.UnaryOp(ast.USub(), node.step or ast.Constant(1)))
    elif isinstance(node, ast.Subscript):
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if len(parts) == 2:
            yield _with(node, slice=ast.Tuple(parts[::-1]))
        for part in parts:
            if not isinstance(part, ast.Slice | ast.Constant):
                yield _replace(node, part, _plus(part, 1))
                yield _replace(node, part, _plus(part, -1))
        if not isinstance(parts[0], ast.Slice):
            yield _with(node, value=_subscript(node.value, "::-1"))
    elif _method(node) == "max":
        for bounds in ("..., 1:", "..., :-1", "..., ::2"):
            yield _with(node, func=_with(node.func, value=_subscript(node.func.value, bounds)))
    elif _method(node) == "reshape":
        yield _with(node, keywords=[ast.keyword("order", ast.Constant("F"))])
        yield _with(node, func=_with(node.func, value=ast.Attribute(node.func.value, "T")))
    elif _method(node) == "arange":
        yield _subscript(node, "::-1")
        yield _plus(node, 1)
        yield _plus(node, -1)


def _method(node):
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def _parse(text):
    return ast.parse(text, mode="eval").body


def _subscript(node, text):
    return _with(_parse(f"_[{text}]"), value=node)


def _plus(node, step):
    if isinstance(node, ast.Constant):
        return ast.Constant(node.value + step)
    return ast.BinOp(node, ast.Add() if step > 0 else ast.Sub(), ast.Constant(abs(step)))


def _with(node, **fields):
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def _replace(tree, old, new):
    """A copy of the tree with one node replaced."""
    if tree is old:
        return new
    if isinstance(tree, list):
        return [_replace(item, old, new) for item in tree]
    if isinstance(tree, ast.AST):
        return _with(tree, **{name: _replace(value, old, new) for name, value in ast.iter_fields(tree)})
    return tree


# Running a mutant.


@functools.cache
def _module_code(units):
    return compile(inspect.getsource(units), units.__file__, "exec")


def _build(units, unit, definition):
    namespace = {"__name__": "mutant"}
    exec(_module_code(units), namespace)
    exec(compile(ast.unparse(definition), "<mutant>", "exec"), namespace)
    return _quiet(namespace[units.UNITS[unit].__name__])


def _quiet(function):
    @functools.wraps(function)
    def call(*arguments):
        with np.errstate(all="ignore"):
            return function(*arguments)

    return call


def _arrays(result):
    return [np.asarray(part) for part in (result if isinstance(result, tuple) else (result,))]


def _judge(unit, function, cases):
    """One of "broken", "unchanged", "strict" and "wrong", and for the last two a witness."""
    verdict, witness = "unchanged", None
    for arguments, expected in cases:
        try:
            got = function(*arguments)
        except Exception:
            return "broken", None
        if not _well_formed(*unit, _arrays(got), _arrays(expected)):
            return "broken", None
        if verdict != "wrong" and differs(got, expected):
            if not _leniently_equal(*unit, arguments, got, expected):
                verdict, witness = "wrong", arguments
            elif verdict == "unchanged":
                verdict, witness = "strict", arguments
    return verdict, witness


def _well_formed(scheme, op, got, expected):
    if [(a.shape, a.dtype) for a in got] != [(a.shape, a.dtype) for a in expected]:
        return False
    if (scheme, op) in library_units.UNITS:
        return library_samples.fits(scheme, op, got)
    if op in ("encode", "quantize"):
        return int(got[0].max()) < len(code_values(RECIPES[scheme][0] if op == "quantize" else scheme))
    return True


def _same_value(a, b):
    return (a == b) | (np.isnan(a) & np.isnan(b))


def _scale_values(scheme, scales):
    if scheme == "nvfp4":
        return code_values("e4m3")[scales]
    if scales.dtype == np.uint8:
        return np.where(scales == 0xFF, np.nan, np.ldexp(1.0, scales.astype(np.int32) - 127))
    return scales


@_quiet
def _leniently_equal(scheme, op, arguments, got, expected):
    """Whether two results differ at most in the ways that `Mutant.strict_only` lists."""
    if (scheme, op) in library_units.UNITS:
        return library_samples.leniently_equal(scheme, op, arguments, got, expected)
    if op in ("decode", "dequantize"):
        return _same_value(got, expected).all()
    if op == "encode":
        return _same_value(code_values(scheme)[got], code_values(scheme)[expected]).all()
    fmt, size = RECIPES[scheme]
    blocks = arguments[0].reshape(*expected[1].shape, size)
    values = code_values(fmt)
    same_codes = _same_value(values[got[0]], values[expected[0]]).reshape(blocks.shape).all(axis=-1)
    scales = _scale_values(scheme, got[1])
    same_scale = _same_value(scales, _scale_values(scheme, expected[1]))
    free_scale = (blocks == 0).all(axis=-1) & np.isfinite(scales)
    not_finite = ~np.isfinite(blocks).all(axis=-1)
    return got[2:] == expected[2:] and (not_finite | (same_codes & (same_scale | free_scale))).all()
