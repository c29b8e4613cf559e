"""Writing a golden set, whole or not at all, beside whatever else the folder holds."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InvalidValueError, RefquantError
from ..files.staging import staged_folder
from ..vectors.batch import Batch
from ..vectors.coverage import Coverage
from ..vectors.signature import Field, Signature
from ..vectors.stream import vectors_per_batch
from .dumps import HexLayout
from .exports import Contents, Export, exports
from .manifest import MANIFEST, BatchEntry, Manifest, manifest_text, read_manifest

MAX_BATCHES = 2**18


def check_count(signature: Signature, count: int | None, exclude: Sequence[str] = ()) -> None:
    """Refuse, before anything is written, a count of directed and random vectors that no set can hold."""
    if count is None or count <= MAX_BATCHES:
        return
    if count > (most := int(MAX_BATCHES * vectors_per_batch(signature, exclude))):
        raise InvalidValueError(
            f"--count {count} is past the limit: a set has at most {MAX_BATCHES} batches, which hold about "
            f"{most} of these vectors; write several sets with --shard, or use --out -"
        )


def _outdated(folder: Path, names: Collection[str], force: bool) -> list[Path]:
    """The files of an earlier set that the new one lacks. Anything else that is in the way is refused."""
    if folder.exists() and not folder.is_dir():
        raise InvalidValueError(f"cannot write a golden set to {folder}: it is not a folder")
    try:
        own = [*read_manifest(folder).files, MANIFEST]
    except RefquantError:
        own = []
    if own and not force:
        raise InvalidValueError(f"{folder} holds a golden set already; pass --force to replace it")
    for name in names:
        path = folder / name
        if os.path.lexists(path) and (name not in own or path.is_dir()):
            raise InvalidValueError(
                f"{path} exists already and is not part of a golden set that this refquant can read, "
                "so even --force leaves it alone; move it, or choose another folder"
            )
    return [folder / name for name in own if name not in names]


class _HashedFile:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.file = stack.enter_context(path.open("xb"))
        self.hash = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self.file.write(data)
        self.hash.update(data)

    def finish(self, data: bytes) -> str:
        self.write(data)
        self.file.flush()
        os.fsync(self.file.fileno())
        return self.hash.hexdigest()


def _write_rows(
    stream: Iterable[Batch], files: list[tuple[Export, _HashedFile]], contents: Contents, coverage: Coverage
) -> tuple[BatchEntry, ...]:
    entries: list[BatchEntry] = []
    for batch in stream:
        full = batch.with_fields(contents.fields)
        for export, file in files:
            file.write((export.between if entries else b"") + export.rows(full))
        coverage.add(batch)
        amax = None if batch.amax is None else int(batch.amax.view(np.uint32))
        entries.append(BatchEntry(batch.name, len(batch), amax))
        if len(entries) > MAX_BATCHES:
            raise InvalidValueError(f"a golden set has at most {MAX_BATCHES} batches; split it with --shard")
    if not entries:
        raise InvalidValueError("there are no vectors to write, and an empty golden set would prove nothing")
    return tuple(entries)


def write_set(
    folder: Path,
    signature: Signature,
    stream: Iterable[Batch],
    origin: Mapping[str, Any],
    *,
    fields: tuple[Field, ...] | None = None,
    layout: HexLayout | None = None,
    optional: Sequence[str] = (),
    texts: Mapping[str, str] | None = None,
    force: bool = False,
) -> tuple[Manifest, Coverage]:
    """Write `stream` as a golden set.

    origin: how the stream was made, for the manifest. optional: keys of exports.OPTIONAL.
    texts: further files by name, such as a C model.
    """
    contents = Contents(signature, fields or signature.chosen_fields(), layout or HexLayout(), dict(origin))
    outputs, texts, coverage = exports(contents, optional), dict(texts or {}), Coverage(signature)
    # The manifest moves last. Until then, a mix of two sets fails its hashes.
    names = [*(export.name for export in outputs), *texts, MANIFEST]
    _outdated(folder, names, force)
    with (
        staged_folder(folder, names, lambda: _outdated(folder, names, force)) as scratch,
        ExitStack() as stack,
    ):
        files = [(export, _HashedFile(scratch / export.name, stack)) for export in outputs]
        for export, file in files:
            file.write(export.opening.encode())
        entries = _write_rows(stream, files, contents, coverage)
        count = sum(entry.count for entry in entries)
        hashes = {export.name: file.finish(export.closing(count).encode()) for export, file in files}
        for name, text in texts.items():
            hashes[name] = _HashedFile(scratch / name, stack).finish(text.encode())
        notes = contents.origin | {"tags": list(contents.tags), "coverage": coverage.to_dict()}
        manifest = Manifest(signature, contents.layout, contents.fields, entries, hashes, notes)
        _HashedFile(scratch / MANIFEST, stack).finish(manifest_text(manifest).encode())
    return manifest, coverage
