"""The per-user cache of compiled kernels. It only saves time: whatever goes wrong with it, kernels still run.

An entry is named KEY-DIGEST.so, where DIGEST is the hash of its own bytes. It appears by a rename, and only
after it has passed its check, so processes need no lock and a damaged file is never loaded.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from refquant.scratch.hidden import scratch_folder


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def folder() -> Path | None:
    """REFQUANT_CACHE, else refquant/ in the user's cache folder; None if that cannot be made or trusted."""
    try:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        path = Path(os.environ.get("REFQUANT_CACHE") or Path(home) / "refquant").absolute()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    # Its files are run as code, so nobody else may be able to put one there.
    foreign = hasattr(os, "geteuid") and (status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o002)
    return None if foreign else path


def find(key: str) -> Path | None:
    """The intact entry for `key`, if there is one."""
    home = folder()
    paths: list[Path] = []
    with contextlib.suppress(OSError):
        paths += home.glob(f"{key}-*.so") if home else ()
    for path in paths:
        with contextlib.suppress(OSError):
            if path.stem == f"{key}-{digest(path.read_bytes())}":
                return path
    return None


def build_folder(home: Path | None) -> contextlib.AbstractContextManager[Path]:
    """A private folder to compile in, within `home` or else among the temporary files."""
    return scratch_folder(home or Path(tempfile.gettempdir()), "refquant-kernel", mode=0o700)


def keep(key: str, library: Path) -> None:
    """Move a checked library from its build folder into the cache, if that can be done."""
    if home := folder():
        with contextlib.suppress(OSError):
            library.replace(home / f"{key}-{digest(library.read_bytes())}.so")
