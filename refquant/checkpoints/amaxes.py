"""The file of each tensor's calibrated amax, which `calibrate --out` writes and `quantize` reads."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import InvalidValueError, show
from ..files.staging import staged_file
from ..records import check_version, naming, parse_json, read_limited, typed_field

_LARGEST = float(np.finfo(np.float32).max)


def write_amaxes(path: Path, amaxes: Mapping[str, float], method: str, *, force: bool) -> None:
    record = {"format_version": 1, "method": method, "amax": dict(amaxes)}
    with staged_file(path, force=force) as file:
        file.write(json.dumps(record, indent=2).encode() + b"\n")


def read_amaxes(path: Path) -> dict[str, float]:
    with naming(path):
        record = parse_json(read_limited(path, "a calibration", 2**26), "it")
        check_version(record.get("format_version", 1), "it")
        amaxes = typed_field(record, "amax", dict)
        for name, amax in amaxes.items():
            if type(amax) not in (int, float) or not 0 <= amax <= _LARGEST:
                raise InvalidValueError(f"the amax of {show(name)} is {show(amax)}, not a float32 from 0 up")
    return {name: float(amax) for name, amax in amaxes.items()}
