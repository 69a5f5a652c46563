"""A folder of files of arrays, which processes map instead of reading. Any of them may be deleted at any time.

A file's name follows from all that its contents follow from, so no file is ever changed or out of date. Trouble with
the disk is never an error: a read then finds nothing, and a write returns False.
"""

import hmac
import logging
import mmap
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
lazy from filelock import FileLock

from freshrec.pipeline.data.tables import Piece
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.release import release
from freshrec.pipeline.settings.operating import DiskCacheSettings

_ACCOUNT = None if os.name == "nt" else os.getuid()
"""On Windows no folder counts as private, so nothing is cached."""
_FORMAT = 1
"""Raise this when the same key would be given other arrays. Files of other formats and releases are never read."""
_SUFFIX, _UNFINISHED = ".safetensors", "unfinished-"
_KEPT_OF_A_KIND = 2  # The live version, and the one to roll back to.
_LOCK_SECONDS = 120
_ABANDONED_SECONDS = 3600

log = logging.getLogger(__name__)


class _Tensor(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


class DiskCache:
    """The files of one kind for one store. `secret` is the store's own, and cannot be told from a file's name."""

    def __init__(self, settings: DiskCacheSettings, secret: bytes, kind: str) -> None:
        self._folder = _base_folder(settings) / f"freshrec-{_ACCOUNT}"
        self._least, self._most = settings.disk_cache_above_megabytes << 20, settings.disk_cache_megabytes << 20
        self._secret = secret
        self._family = f"{kind}-{self._digest('store')[:12]}"

    def wants(self, size: int) -> bool:
        """Whether something of this many bytes is worth a file."""
        return self._least <= size < self._most

    def can_write(self) -> bool:
        """Make the folder if need be, and say whether it may be written to."""
        with suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
        return self._is_private() and os.access(self._folder, os.W_OK)

    def read[T](self, keys: Iterable[object], build: Callable[[Piece], T]) -> T | None:
        """Build from the file of the first key that has a sound one. Writing to the arrays changes no file."""
        for path in map(self._path, keys if self._most and self._is_private() else ()):
            try:
                built = build(_mapped(path))
            except FileNotFoundError:
                continue
            except FreshrecError:  # Such as a missing device, which is no fault of the file's.
                raise
            except Exception as error:  # Each library has errors of its own for bytes that it cannot read.
                log.warning("%s cannot be used, so the store is read instead: %s", path, error)
                with suppress(OSError):
                    path.unlink()
                continue
            _mark_used(path)
            return built
        return None

    def write(self, key: object, arrays: Piece) -> bool:
        """Whether the key has a file now. It appears whole or not at all, even after a power cut."""
        path, size = self._path(key), sum(array.nbytes for array in arrays.values())
        try:
            if size >= self._most:
                raise OSError(f"{size >> 20} MB is more than disk_cache_megabytes")
            if not self.can_write():
                raise OSError("it must be a folder that this account can write to, and no other can read")
            if not path.exists():
                self._make_room(size)
                self._save(path, arrays, size)
        except (OSError, safetensors.SafetensorError) as error:
            log.info("Nothing was cached in %s, so the next start will be slow too: %s", self._folder, error)
            return False
        _mark_used(path)
        return True

    @contextmanager
    def taking_turns(self) -> Iterator[None]:
        """Wait for any other process that is making such a file, but not for one that has frozen."""
        with ExitStack() as stack:
            if self.can_write():
                with suppress(OSError, NotImplementedError):  # A timeout is an OSError too.
                    stack.enter_context(FileLock(self._folder / f"{self._family}.lock", _LOCK_SECONDS))
            yield

    def _digest(self, key: object) -> str:
        return hmac.new(self._secret, b"disk cache:" + msgspec.json.encode(key), "sha256").hexdigest()

    def _path(self, key: object) -> Path:
        return self._folder / f"{self._family}-{self._digest((_FORMAT, release(), key))[:32]}{_SUFFIX}"

    def _is_private(self) -> bool:
        """Whether the folder exists, and no other account can read it or have put a file there."""
        try:
            found = self._folder.lstat()
        except OSError:
            return False
        return stat.S_ISDIR(found.st_mode) and found.st_uid == _ACCOUNT and not found.st_mode & 0o077

    def _make_room(self, size: int) -> None:
        """Delete the least recently used files. A process that has mapped one keeps its contents."""
        own, files = 1, []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                found = path.stat()
                if path.suffix == _SUFFIX:
                    files.append((found.st_mtime_ns, found.st_size, path))
                elif path.name.startswith(_UNFINISHED) and time.time() - found.st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(path)
        for _, length, path in sorted(files, reverse=True):
            is_own = path.name.startswith(self._family)
            if size + length > self._most or (is_own and own >= _KEPT_OF_A_KIND):
                path.unlink(missing_ok=True)
            else:
                size, own = size + length, own + is_own

    def _save(self, path: Path, arrays: Piece, size: int) -> None:
        if shutil.disk_usage(self._folder).free < 2 * size:  # The store may be on the same disk.
            raise OSError("it would take over half of the free space")
        with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=self._folder) as folder:
            unfinished = Path(folder, "arrays")
            safetensors.numpy.save_file({key: np.ascontiguousarray(one) for key, one in arrays.items()}, unfinished)
            with unfinished.open("rb") as file:
                os.fsync(file)
            unfinished.replace(path)


def _base_folder(settings: DiskCacheSettings) -> Path:
    # `Path.expanduser` would raise for an account that has no home.
    base = os.path.expanduser(settings.disk_cache_folder or os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(tempfile.gettempdir() if base.startswith("~") else base)


def _mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path, ns=(now := time.time_ns(), now))  # The file system's own clock is too coarse to order by.


def _mapped(path: Path) -> Piece:
    """The arrays of a safetensors file, copy-on-write. The library's own reader would copy them all."""
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY, trackfd=False)
    start, arrays = 8 + int.from_bytes(memory[:8], "little"), {}
    for key, tensor in msgspec.json.decode(memory[8:start], type=dict[str, _Tensor]).items():
        first, end = tensor.data_offsets
        dtype = np.dtype(bool if tensor.dtype == "BOOL" else f"<{tensor.dtype[0].lower()}{int(tensor.dtype[1:]) // 8}")
        arrays[key] = np.frombuffer(memory, dtype, (end - first) // dtype.itemsize, start + first).reshape(tensor.shape)
    return arrays
