"""Reading a golden set back, and comparing a simulator's dumps with it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path

import numpy as np

from ..compare.tally import Tally
from ..compare.verdicts import Rules
from ..compare.waivers import idle_waivers, waiver_uses
from ..errors import InvalidValueError
from ..floats import Arrays
from ..records import naming
from ..tiling import keep_heap
from ..vectors.batch import Batch
from .dumps import BASES, WRITE_HEX, Dump
from .manifest import MANIFEST, NUMBERS, TAG_MASKS, Manifest, read_manifest

_SHORT_WORD = 64  # digits. In another base, longer words are too wide to be read at all.


def _open(path: Path) -> BufferedReader:
    with naming(path):
        return path.open("rb")


def set_files(folder: Path) -> list[Path]:
    """Every file of the golden set in `folder`."""
    return [folder / name for name in (MANIFEST, *read_manifest(folder).files)]


def check_hashes(folder: Path, manifest: Manifest) -> None:
    """Refuse a set that is not as it was written."""
    for name, digest in manifest.files.items():
        path = folder / name
        if not path.is_file():
            raise InvalidValueError(f"the golden set is incomplete: {path} is missing")
        with _open(path) as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != digest:
            raise InvalidValueError(
                f"{path} does not match the SHA-256 hash in its manifest: it was overwritten or edited, "
                "or its line ends were converted; write the golden set again"
            )


def read_batches(folder: Path, manifest: Manifest) -> Iterator[Batch]:
    """The batches of a set, as they were written."""
    keep_heap()
    with ExitStack() as stack:
        dumps = {}
        for field in (*manifest.fields, NUMBERS, TAG_MASKS):
            path = folder / f"{field.name}.hex"
            dumps[field.name] = Dump(stack.enter_context(_open(path)), path, field, manifest.layout)
        for entry in manifest.batches:
            data = {}
            for name, dump in dumps.items():
                words = dump.read(entry.count)
                if len(words) < entry.count or words.unknown is not None:
                    raise InvalidValueError(f"{dump.path} does not hold the vectors that its manifest lists")
                data[name] = words.patterns
            amax = None if entry.amax is None else np.uint32(entry.amax).view(np.float32)
            numbers, tags = data.pop(NUMBERS.name)[:, 0], data.pop(TAG_MASKS.name)[:, 0]
            yield Batch(manifest.signature, entry.name, numbers, tags, data, amax)
        for dump in dumps.values():
            if dump.finish() != manifest.count * dump.words_per_vector:
                raise InvalidValueError(f"{dump.path} holds more vectors than its manifest lists")


def dump_option(name: str) -> str:
    """The option of `refquant verify` that takes a field's dump."""
    return f"--{name.replace('_', '-')}"


def _check_request(manifest: Manifest, paths: Mapping[str, Path]) -> None:
    signature = manifest.signature
    needed = [field.name for field in signature.results]
    offered = [field.name for field in manifest.fields if field not in signature.operands]
    for name in paths:
        if name not in offered:
            options = ", ".join(map(dump_option, offered))
            raise InvalidValueError(f"this golden set has no {name} among its results; it takes {options}")
    if missing := [name for name in needed if name not in paths]:
        options = " and ".join(f"{dump_option(name)} FILE" for name in missing)
        raise InvalidValueError(f"a golden set for {signature.op.name} needs {options}")


def _length_problem(dump: Dump, manifest: Manifest) -> str | None:
    found, due = dump.finish(), manifest.count * dump.words_per_vector
    if found == due:
        return None
    fault = "is empty" if not found else "is too short" if found < due else "is too long"
    return f"{dump.path} {fault}: it has {found} words, and the golden set has {due}"


def _base_problem(dump: Dump, tally: Tally) -> str | None:
    """Small numbers in binary or decimal are hex words too, so only their values give them away."""
    name = dump.field.name

    def words(data: Arrays) -> list[bytes]:
        return dump.layout.text(data[name], dump.field).split()

    def match_in(base: int) -> bool:
        digits = b"0123456789"[:base]
        return all(
            not given.strip(digits) and int(given, base) == int(due, 16)
            for found in tally.evidence
            for given, due in zip(words(found.actual), words(found.batch.data), strict=True)
        )

    differs = any((e.actual[name] != e.batch.data[name])[e.failing].any() for e in tally.evidence)
    if differs and dump.word.digits <= _SHORT_WORD and (base := next(filter(match_in, BASES), None)):
        return f"{dump.path} looks like {BASES[base]}, since it matches when read so: {WRITE_HEX}"
    return None


def verify_dumps(
    folder: Path,
    paths: Mapping[str, Path],
    rules: Rules | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Tally:
    """Compare a dump of each result, by field name, with the golden set in `folder`."""
    manifest = read_manifest(folder)
    tally, total = Tally(manifest.signature, rules or Rules()), manifest.count
    _check_request(manifest, paths)
    tally.rules.check(manifest.signature)
    with ExitStack() as stack:
        fields, layout = manifest.signature.fields, manifest.layout
        dumps = {n: Dump(stack.enter_context(_open(p)), p, fields[n], layout) for n, p in paths.items()}
        check_hashes(folder, manifest)
        for batch in read_batches(folder, manifest):
            read = {name: dump.read(len(batch)) for name, dump in dumps.items()}
            common = slice(min(map(len, read.values())))
            words = {name: found.take(common) for name, found in read.items()}
            unknown = {name: found.unknown for name, found in words.items() if found.unknown is not None}
            tally.add(batch.take(common), {name: found.patterns for name, found in words.items()}, unknown)
            progress(tally.checked, total)
            if common.stop < len(batch):
                break
        tally.problems += filter(None, (_length_problem(dump, manifest) for dump in dumps.values()))
    tally.problems += filter(None, (_base_problem(dump, tally) for dump in dumps.values()))
    tally.conclude()
    shard = manifest.notes["shard"]
    if not isinstance(shard, list) or shard[1:] == [1]:
        tally.problems += idle_waivers(waiver_uses(tally.rules.waivers, tally.waiver_counts))
    return tally
