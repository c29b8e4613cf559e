"""The record beside each finished shard, by which a resumed run knows to keep it."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path

from ...files.staging import staged_file
from ...files.stamps import Stamp
from ...version import __version__
from ..measure import Error
from ..progress import Advance
from .shards import Quantized, ShardTask, write_shard


def _identity(path: Path, stamp: Stamp | None) -> list[object]:
    """A source as it was when it was opened, which is the only state in which its tensors can be read."""
    stamp = stamp or Stamp.of(path)
    return [os.fspath(path), stamp.size, stamp.mtime_ns, stamp.ctime_ns, stamp.inode]


@dataclasses.dataclass(frozen=True)
class StagedTask:
    """A shard to write, and the file that records what it was made from."""

    task: ShardTask
    record: Path
    fingerprint: str


def stage(task: ShardTask, staged: Path) -> StagedTask:
    """The header names every tensor and holds the whole recipe, so it stands for all the options."""
    stamps = {tensor.path: tensor.stamp for tensor in task.sources}
    sources = [_identity(path, stamps[path]) for path in sorted(stamps)]
    facts = json.dumps([__version__, sources, task.exact_error]).encode()
    name = hashlib.sha256(os.fsencode(task.out.relative_to(staged))).hexdigest()[:16]
    fingerprint = hashlib.sha256(facts + task.plan.header).hexdigest()
    return StagedTask(task, staged.with_name(f"{name}.receipt"), fingerprint)


def _proof(staged: StagedTask) -> list[object]:
    status = staged.task.out.stat()
    return [staged.fingerprint, status.st_size, status.st_mtime_ns]


def finished(staged: StagedTask) -> list[Quantized] | None:
    """The results of an earlier run, if it wrote this very shard. Anything doubtful is simply done again."""
    try:
        record = json.loads(staged.record.read_bytes())
        if record.get("format_version", 1) not in (1, 2) or record["seal"] != _proof(staged):
            return None
        return [
            Quantized(**row | {"shape": tuple(row["shape"]), "error": Error(**row["error"])})
            for row in record["tensors"]
        ]
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _record(seal: list[object], rows: list[Quantized]) -> dict[str, object]:
    """Version 2 counts the blocks that overflowed. Version 1, which has no number, serves where none did."""
    tensors = [dataclasses.asdict(row) for row in rows]
    if any(row.overflowed_blocks for row in rows):
        return {"format_version": 2, "seal": seal, "tensors": tensors}
    for fields in tensors:
        del fields["overflowed_blocks"]
    return {"seal": seal, "tensors": tensors}


def write_staged(staged: StagedTask, *, advance: Advance) -> list[Quantized]:
    staged.record.unlink(missing_ok=True)
    rows = write_shard(staged.task, advance=advance)
    record = _record(_proof(staged), rows)
    with staged_file(staged.record, force=True) as file:
        file.write(json.dumps(record).encode())
    return rows
