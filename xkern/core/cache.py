"""The disk cache of compiled kernels, for both back ends.

An entry is named by a hash of everything that went into it, so it is never stale. It is written under another name
and renamed, and carries a checksum, so no process sees half of one. Any failure of the disk only costs a compilation.
"""

import contextlib
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

# Held while compiling or loading, and across a fork: a child must not inherit a compiler in mid-flight.
compile_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compile_lock.acquire, after_in_parent=compile_lock.release, after_in_child=compile_lock.release
    )


def directory() -> Path | None:
    """Where entries are kept. An empty XKERN_CACHE_DIR turns the cache off."""
    if "XKERN_CACHE_DIR" in os.environ:
        return Path(os.environ["XKERN_CACHE_DIR"]) if os.environ["XKERN_CACHE_DIR"] else None
    if os.environ.get("NUMBA_CACHE_DIR"):
        return Path(os.environ["NUMBA_CACHE_DIR"], "xkern")
    import platformdirs

    try:
        return platformdirs.user_cache_path("xkern", appauthor=False)
    except (OSError, RuntimeError, KeyError):  # no home folder
        return None


def fetch(label: str, recipe: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the disk if it was built before from the same `recipe`."""
    folder = directory()
    if folder is None:
        return build()
    key = hashlib.sha256(recipe.encode()).digest()
    path = folder / f"{label}-{key.hex()[:32]}"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == hashlib.sha256(key + entry[32:]).digest():
            return entry[32:]
    content = build()
    with contextlib.suppress(OSError):
        _write(path, hashlib.sha256(key + content).digest() + content)
    return content


def _write(path: Path, entry: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(handle, "wb") as file:
            file.write(entry)
        os.chmod(draft, 0o644)  # a cache filled while building an image serves its other users
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
