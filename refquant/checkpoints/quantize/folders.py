"""A model folder as the output: what is copied to it, what may be in it already, and what is replaced."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from ...errors import InvalidValueError, RefquantError
from ...files.folders import INDEX, read_index, visible
from ...files.safetensors import read_safetensors
from ...files.staging import RESUME_INSIDE, resume_path, staged_folder
from ...files.stored import KEY

# The metadata entry that says how a shard in another tool's layout was made.
SERVED_KEY = "refquant.served"

# What is copied from a model folder beside the weights: its configuration, tokenizer, card and licence.
_SETTINGS = (".json", ".jinja")
_VOCABULARIES = (".txt", ".model", ".tiktoken", ".spm", ".codes", ".tokenizer")
_COMPANIONS = (*_SETTINGS, *_VOCABULARIES, "", ".md", ".yaml", ".yml", ".py")


def _is_companion(path: Path) -> bool:
    known = path.suffix.lower() in _COMPANIONS or path.name.startswith("tokenizer.model.")  # Mistral's .v3
    return known and path.is_file() and not path.name.endswith(".index.json")


def find_companions(folder: Path) -> list[str]:
    """The files to copy. A subfolder goes too if it has only settings, such as chat templates."""
    paths = list(filter(_is_companion, visible(folder, "*")))
    for inner in (visible(path, "*") for path in visible(folder, "*") if path.is_dir()):
        if all(path.suffix.lower() in _SETTINGS and _is_companion(path) for path in inner):
            paths += inner
    return [path.relative_to(folder).as_posix() for path in paths]


def _earlier_shards(out: Path) -> set[Path]:
    """The shards of an earlier output in this folder, which a new one replaces whatever their names."""
    try:
        shards = set(read_index(out / INDEX).values())
        return {path for path in shards if read_safetensors(path).metadata.keys() & {KEY, SERVED_KEY}}
    except (RefquantError, OSError):
        return set()


def check_folder(out: Path, names: Collection[str], *, force: bool, inputs: Collection[Path]) -> None:
    """Refuse, before any work is done, an output folder that would destroy or confuse the user's files."""
    if out.exists() and not out.is_dir():
        raise InvalidValueError(f"{out} is a file; give a folder, or a name that ends in .safetensors")
    for folder in (out, resume_path(out)):
        if any(folder.resolve() in (*path.resolve().parents, path.parent.resolve()) for path in inputs):
            raise InvalidValueError(f"{folder} holds the input; choose another output")
    if out.is_dir() and not force and any(path.name != RESUME_INSIDE for path in out.iterdir()):
        raise InvalidValueError(f"{out} exists already and is not empty; pass --force to write into it")
    for path in sorted(set(visible(out, "*.safetensors")) - _earlier_shards(out)):
        if path.name not in names:
            raise InvalidValueError(f"{path} would be mixed up with the new shards; choose another output")


def staged_model(out: Path, names: Sequence[str]) -> AbstractContextManager[Path]:
    """The folder to write the files of `out` into. After a failure it is kept if any shard is finished."""

    def old_model() -> list[Path]:
        """It goes first, so that an interruption leaves shards missing and never two models mixed."""
        return [*_earlier_shards(out), out / INDEX, *(out / name for name in names)]

    return staged_folder(out, names, old_model, resumable="*.receipt")
