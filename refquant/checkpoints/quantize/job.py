"""The job of `refquant quantize`: choosing the tensors, and laying out the output's files."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import InvalidValueError, check_choice, show
from ...files import LazyTensor, Tensors
from ...files.folders import INDEX, SINGLE
from ...files.reader import match_names, natural_order
from ...files.safetensors import Slot
from ...files.staging import check_output, clear_killed, copy_file, staged_file, staged_path
from ...files.stored import Description, LazyQuantized, assign_keys, plan_file, read_contents
from ...quantized import place_blocks
from ...registry import check_backend
from ..layouts import OWN_LAYOUT, quantized_keys
from ..layouts.packed import is_gguf_blocks, type_name
from ..layouts.storing import SERVED_LAYOUT
from ..progress import Progress, ignore, run_all
from .configs import CONFIG, stopping_config
from .folders import check_folder, find_companions, staged_model
from .options import QuantizeOptions
from .resume import finished, stage, write_staged
from .serving import ServingPlanner
from .shards import Contents, Conversion, Quantized, ShardTask, refusing, write_shard


@dataclass(frozen=True)
class Outcome:
    tensors: list[Quantized]
    copied: int  # tensors left as they were
    resumed: int  # shards kept from an earlier run
    layout: str = OWN_LAYOUT
    warnings: Sequence[str] = ()


def _choose(source: Tensors, contents: Contents, settings: QuantizeOptions) -> dict[str, Description]:
    """The tensors to quantize: those asked for, or else the matrices, or failing those the vectors."""
    recipe = settings.recipe
    scales = quantized_keys(source)
    floats = {
        name: tensor
        for name, tensor in contents.items()
        if isinstance(tensor, LazyTensor) and tensor.is_float and name not in scales
    }
    axes = max(len(recipe.block), 1)
    if not settings.include and any(len(tensor.shape) > 1 for tensor in source.values()):
        axes = max(axes, 2)
    names = set(match_names(contents, settings.include, source.path) if settings.include else contents)
    names -= set(match_names(contents, settings.exclude, source.path))
    chosen = {}
    for name, tensor in floats.items():
        if name in names and len(tensor.shape) >= axes:
            with refusing(name):
                block = place_blocks(recipe, tensor.shape)
            chosen[name] = Description(recipe, tensor.shape, block, True, (tensor.dtype, tensor.dtype))
    if not chosen:
        raise InvalidValueError(
            f"nothing to quantize in {source.path}: {show(recipe.name)} needs a float32, bfloat16, float16 "
            f"or float64 tensor with {axes} or more axes{_example(contents, names)}"
        )
    return chosen


def _example(contents: Contents, names: set[str]) -> str:
    if not names:
        return ", and none is chosen"
    name = min(names)
    found = contents[name]
    about = f"{found.dtype} of shape {found.shape}" if isinstance(found, LazyTensor) else "quantized already"
    return f", and {show(name)} is {about}"


class _Planner:
    """Makes the task for each output file. Keys are chosen once for all, so shards never clash."""

    def __init__(self, source: Tensors, contents: Contents, settings: QuantizeOptions) -> None:
        self.settings = settings
        self.chosen = _choose(source, contents, settings)
        kept = {name: c.description for name, c in contents.items() if isinstance(c, LazyQuantized)}
        self.quantized = kept | self.chosen
        self.keys = assign_keys(contents, self.quantized)

    def task(self, out: Path, contents: Contents, metadata: Mapping[str, str]) -> ShardTask:
        layout: dict[str, Description | Slot] = {}
        conversions = []
        copies: dict[str, LazyTensor] = {}
        for name, content in contents.items():
            keys = self.keys[name]
            if isinstance(content, LazyQuantized):
                layout[name] = content.description
                copies |= {keys[part]: tensor.anchored() for part, tensor in content.parts.items()}
            elif name in self.chosen:
                layout[name] = self.chosen[name]
                conversions.append(Conversion(name, content.anchored(), self.chosen[name], keys))
            else:
                layout[name] = Slot(content.dtype, content.shape, content.packed_as)
                copies[keys["data"]] = content.anchored()
        return ShardTask(
            out=out,
            force=True,
            plan=plan_file(layout, self.keys, metadata),
            conversions=tuple(conversions),
            copies=copies,
            backend=self.settings.backend,
            exact_error=self.settings.exact_error,
            chunk=self.settings.chunk,
        )


def _check_space(out: Path, needed: int) -> None:
    folder = next(path for path in out.resolve().parents if path.exists())
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < needed:  # some network file systems report no sizes
        raise InvalidValueError(
            f"cannot write {out}: it needs {needed} bytes, and the disk has {usage.free} free"
        )


def _sizes(tasks: Sequence[ShardTask]) -> list[int]:
    return [task.nbytes for task in tasks]


def _write_file(task: ShardTask, settings: QuantizeOptions, progress: Progress) -> list[Quantized]:
    clear_killed(task.out)
    _check_space(task.out, task.plan.file_bytes)
    # A cluster's worker may outlive this run, so it is not the one to put the file in place.
    staging = staged_path(task.out, force=settings.force) if settings.scheduler else nullcontext(task.out)
    with staging as path:
        task = replace(task, out=path, force=settings.force or path != task.out)
        return run_all(write_shard, [task], _sizes([task]), settings.scheduler, progress)[0]


def _write_index(path: Path, tasks: Mapping[str, ShardTask]) -> None:
    index = {
        "metadata": {"total_size": sum(task.plan.data_bytes for task in tasks.values())},
        "weight_map": {key: name for name, task in tasks.items() for key in task.plan.slots},
    }
    with staged_file(path, force=True) as file:
        file.write(json.dumps(index, indent=2, sort_keys=True).encode() + b"\n")


def _write_folder(
    source: Tensors,
    shards: Sequence[Contents],
    planner: _Planner | ServingPlanner,
    out: Path,
    progress: Progress,
) -> tuple[list[Quantized], int]:
    assert source.folder is not None
    settings = planner.settings
    names = [shard.path.relative_to(source.folder).as_posix() for shard in source.shards]
    companions = [name for name in find_companions(source.folder) if source.folder / name not in source.files]
    served = isinstance(planner, ServingPlanner)
    config = planner.new_config() if isinstance(planner, ServingPlanner) else stopping_config(source.folder)
    # A loader finds shards of any other name only through an index.
    indexed = source.index is not None or (served and names != [SINGLE])
    files = [*names, *companions, *([INDEX] if indexed else [])]
    check_folder(out, files, force=settings.force, inputs=source.files)
    with staged_model(out, files) as folder:
        for name in companions:  # first, so that they are of the same save as the shards
            if config is not None and name == CONFIG:
                with staged_file(folder / CONFIG, force=True) as file:
                    file.write(config)
            else:
                copy_file(source.folder / name, folder / name)
        tasks = {
            name: planner.task(folder / name, contents, shard.metadata)
            for name, contents, shard in zip(names, shards, source.shards, strict=True)
        }
        staged = [stage(task, folder) for task in tasks.values()]
        results = [finished(task) for task in staged]
        todo = [task for task, rows in zip(staged, results, strict=True) if rows is None]
        _check_space(folder, sum(task.task.plan.file_bytes for task in todo))
        results += run_all(write_staged, todo, _sizes([t.task for t in todo]), settings.scheduler, progress)
        if indexed:
            _write_index(folder / INDEX, tasks)
    return [row for rows in results for row in rows or ()], len(staged) - len(todo)


def quantize_checkpoint(
    source: Tensors, out: Path, settings: QuantizeOptions, progress: Progress = ignore
) -> Outcome:
    """Write `source` quantized. A folder gives a folder, unless `out` ends in .safetensors."""
    if settings.recipe.rounding == "stochastic":
        raise InvalidValueError("stochastic rounding needs random_bits, which only rq.quantize takes")
    check_choice("layout", settings.layout, (OWN_LAYOUT, SERVED_LAYOUT))
    if settings.layout == OWN_LAYOUT and (settings.activations or settings.calibration):
        raise InvalidValueError(f"--activations and --calibration need --layout {SERVED_LAYOUT}")
    if settings.scheduler is None:  # a cluster's workers judge for themselves
        check_backend(settings.backend)
    if blocks := next(filter(is_gguf_blocks, source.values()), None):
        raise InvalidValueError(
            f"{source.path} is quantized already: {show(blocks.name)} is {type_name(blocks)}, "
            "which safetensors cannot hold; give the original"
        )
    shards = read_contents(source)
    contents = {name: content for shard in shards for name, content in shard.items()}
    planner: _Planner | ServingPlanner
    warnings = []
    if settings.layout == SERVED_LAYOUT:
        planner = ServingPlanner(source, contents, settings, out)
        warnings = planner.warnings()
    else:
        planner = _Planner(source, contents, settings)
    if source.folder is None or out.suffix.lower() == ".safetensors":
        check_output(out, force=settings.force, inputs=source.files)
        metadata = {key: text for shard in reversed(source.shards) for key, text in shard.metadata.items()}
        rows, resumed = _write_file(planner.task(out.absolute(), contents, metadata), settings, progress), 0
    else:
        rows, resumed = _write_folder(source, shards, planner, out.resolve(), progress)
    rows.sort(key=lambda row: natural_order(row.name))
    return Outcome(rows, len(contents) - len(rows), resumed, settings.layout, warnings)
