"""Finding the shards of a model folder, by its index if it has one."""

import re
import warnings
from pathlib import Path, PurePosixPath, PureWindowsPath

from ..errors import InvalidValueError, show
from ..records import parse_json, read_limited
from .safetensors import MAX_HEADER_BYTES, is_unicode

INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"  # transformers loads it, if it is there, whatever an index says

_NUMBERED = re.compile(r"(.*-)([0-9]{1,6})(-of-([0-9]{1,6})\.safetensors)")


def visible(folder: Path, pattern: str) -> list[Path]:
    """The matching entries of a folder, without hidden ones such as macOS's ._ companions."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def find_index(folder: Path) -> Path | None:
    """The folder's index, if it has one."""
    found = visible(folder, "*.safetensors.index.json")
    if len(found) > 1 and folder / INDEX not in found:
        names = ", ".join(path.name for path in found)
        raise InvalidValueError(f"it has several indexes ({names}); give the path of one")
    if folder / INDEX not in found:
        return next(iter(found), None)
    return None if _is_left_over(folder / INDEX) else folder / INDEX


def _is_left_over(index: Path) -> bool:
    """Saving one file over shards, transformers leaves their index. Saving shards, it leaves the file."""
    single = index.with_name(SINGLE)
    if not (single.is_file() and index.is_file()):
        return False
    try:
        names = set(_weight_map(index).values())
        if not any((index.parent / name).exists() for name in names):
            return True
    except (InvalidValueError, OSError):  # reading it reports that
        return False
    if SINGLE not in names:
        warnings.warn(
            f"{single} is not read, since the index does not list it, but transformers would load it in "
            "place of the shards; remove whichever is from an earlier save",
            stacklevel=1,
        )
    return False


def _shard_path(folder: Path, name: object) -> Path:
    if not isinstance(name, str) or not name or "\0" in name or not is_unicode(name):
        raise InvalidValueError(f"{show(name)} is not the name of a shard")
    # The name is judged, not where links lead: the Hugging Face cache keeps every shard behind a link.
    if any(parts.anchor or ".." in parts.parts for parts in (PurePosixPath(name), PureWindowsPath(name))):
        raise InvalidValueError(f"the shard {show(name)} lies outside the index's folder")
    if not (folder / name).is_file():
        raise InvalidValueError(f"the shard {show(name)} is missing")
    return folder / name


def _weight_map(index: Path) -> dict[str, str]:
    places = parse_json(read_limited(index, "an index", MAX_HEADER_BYTES), "the index").get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise InvalidValueError("an index needs a weight_map, from tensor names to file names")
    return places


def read_index(index: Path) -> dict[str, Path]:
    """The shard that holds each tensor."""
    places = _weight_map(index)
    paths = {name: _shard_path(index.parent, name) for name in dict.fromkeys(places.values())}
    return {tensor: paths[name] for tensor, name in places.items()}


def list_shards(folder: Path) -> list[Path]:
    """The safetensors files of a folder that has no index."""
    paths = visible(folder, "*.safetensors")
    if not paths:
        raise InvalidValueError(
            "the folder has no .safetensors file; to read another kind, give its own path"
        )
    names = {path.name for path in paths}
    matches = filter(None, map(_NUMBERED.fullmatch, names))
    for head, width, tail, count in sorted({(m[1], len(m[2]), m[3], int(m[4])) for m in matches}):
        # gpt-oss counts its shards from 0, and most models from 1.
        from_zero = f"{head}{0:0{width}}{tail}" in names
        for number in range(1, count + (not from_zero)):
            _shard_path(folder, f"{head}{number:0{width}}{tail}")
    return [_shard_path(folder, path.name) for path in paths]
