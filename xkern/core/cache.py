"""The disk cache of compiled kernels, for both back ends.

An entry is named by a hash of everything that went into it, so it is never stale. It is written under another name
and renamed, and carries a checksum, so no process sees half of one. Any failure of the disk only costs a compilation.
"""

import contextlib
import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from xkern.core.integers import round_up
from xkern.core.locks import CriticalSection

if TYPE_CHECKING:
    import filelock

MOST_BYTES = 256 << 20
_BLOCK_BYTES = 4096  # what a file's size is rounded up to on a disk
_CHECKS_PER_FILLING = 16  # the folder's size is checked at a process's first write, and after each such share of it
_OWN_FILES = re.compile(r"(cpu|cuda)\.[\w.]+-[0-9a-f]{32}(\.\w+)?")
# A process that has been stopped keeps its lock. Few kernels take a tenth of this to compile.
PATIENCE_SECONDS = 20.0
_POLL_SECONDS = 0.005

compile_lock = CriticalSection()  # held while importing lazily, compiling or loading
_bytes_until_check = 0


def directory() -> Path | None:
    """Where entries are kept. An empty XKERN_CACHE_DIR turns the cache off."""
    if (chosen := os.environ.get("XKERN_CACHE_DIR")) is not None:
        return Path(os.path.expanduser(chosen)) if chosen else None
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(os.path.expanduser(chosen), "xkern")
    try:
        import platformdirs

        return platformdirs.user_cache_path("xkern", appauthor=False)
    except (ImportError, OSError, RuntimeError, KeyError):  # a clone that was not installed, or no home folder
        return None


def fetch(label: str, recipe: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the disk if any process has built it, or is building it, from the same `recipe`."""
    with compile_lock:
        folder = directory()
        if folder is None:
            return build()
        key = hashlib.sha256(recipe.encode()).digest()
        path = folder / f"{label}-{key.hex()[:32]}"
        if (content := _read(path, key)) is None:
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
            with _sole_builder(path):
                if (content := _read(path, key)) is None:
                    content = build()
                    with contextlib.suppress(OSError):
                        _write(path, hashlib.sha256(key + content).digest() + content)
        return content


def _read(path: Path, key: bytes) -> bytes | None:
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == hashlib.sha256(key + entry[32:]).digest():
            return entry[32:]
    return None


@contextlib.contextmanager
def _sole_builder(path: Path) -> Iterator[None]:
    """Waits for a process that is building this entry. The system drops a lock with its process, however that ends."""
    import filelock

    lock = filelock.FileLock(path.with_name(f"{path.name}.lock"))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while _must_wait_for(lock) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        compile_lock.allow_interrupts()
    try:
        yield
    finally:
        lock.release()
        _remove(lock.lock_file)  # whoever comes next finds the entry


def _must_wait_for(lock: "filelock.BaseFileLock") -> bool:
    """Takes the lock, unless another process has it or the folder allows none."""
    try:
        lock.acquire(blocking=False)
    except (OSError, NotImplementedError) as error:
        return isinstance(error, TimeoutError)
    return False


def _remove(path: Path | str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _write(path: Path, entry: bytes) -> None:
    global _bytes_until_check
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.")
    try:
        with open(handle, "wb") as file:
            file.write(entry)
        os.chmod(draft, 0o644)  # a cache filled while building an image serves its other users
        os.replace(draft, path)
    finally:
        _remove(draft)
    _bytes_until_check -= round_up(len(entry), _BLOCK_BYTES)
    if _bytes_until_check < 0:
        _bytes_until_check = MOST_BYTES // _CHECKS_PER_FILLING
        _prune(path.parent, MOST_BYTES - _bytes_until_check)


def _prune(folder: Path, most_bytes: int) -> None:
    """Removes the entries that were used longest ago, as far as the file system has noted that."""
    entries = []
    for name in filter(_OWN_FILES.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):
            status = os.stat(os.path.join(folder, name))
            entries.append((max(status.st_atime, status.st_mtime), round_up(status.st_size, _BLOCK_BYTES), name))
    for _, size, name in sorted(entries, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            _remove(folder / name)
