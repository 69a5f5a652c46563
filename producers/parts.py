"""The files that a path stands for: itself, standard input, or those in a folder or an archive."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from freshrec.pipeline.errors import FreshrecError

STANDARD_INPUT = Path("-")
FREE_BYTES = 32 * 1024 * 1024
"""A file may unpack to this much, however small it is."""
ZIP = b"PK\x03\x04"

_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_PROBED_BYTES = 512 * 1024
# What Spark, Hadoop and Databricks write beside their data.
_MARKER = re.compile(r"_(SUCCESS|temporary|(common_)?metadata|(committed|started)_.*)|\..*\.crc")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class EmptyInputError(FreshrecError):
    """A file has no rows. Among files that have some, it is skipped."""


class DamagedError(FreshrecError):
    """A compressed file cannot be unpacked any further."""


class Scratch:
    """A temporary folder, which is deleted once nothing refers to it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="freshrec-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True)
class Part:
    """One file, which can be read any number of times."""

    path: Path
    shown: str
    """Its name in messages."""
    origin: str
    """Its name in rejects."""
    max_expansion: float
    free_bytes: int = FREE_BYTES
    partition: dict[str, str] = field(default_factory=dict)
    """The columns that folders such as `event_type=view` give to each of its rows."""
    scratch: Scratch | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Its bytes, unpacked if it is compressed."""
        with self.path.open("rb") as file:
            codec = _codec(file)
            with io.BufferedReader(_Unpacking(codec(file), file, self)) if codec else file as unpacked:
                yield unpacked

    def start(self) -> bytes:
        """Enough of its first bytes to tell its format."""
        with self.open() as file:
            return file.read(512)

    def uncompressed(self) -> Part:
        """For the formats that are not read from start to end."""
        with self.path.open("rb") as file:
            if not _codec(file):
                return self
        with self.open() as file:
            return self.copied(file)

    def copied(self, file: IO[bytes]) -> Part:
        copy = self.temporary()
        with copy.path.open("wb") as target:
            shutil.copyfileobj(file, target)
        return copy

    def temporary(self) -> Part:
        """The same part, with a temporary path for the caller to write to."""
        scratch = Scratch()
        return replace(self, path=scratch.path / "part", scratch=scratch)

    def check_expansion(self, packed: int, unpacked: int) -> None:
        if unpacked > max(self.free_bytes, self.max_expansion * packed):
            raise FreshrecError(
                f"{self.shown} unpacks to more than max_expansion allows for its size. "
                "If you trust it, unpack it yourself or raise that setting."
            )


def find_parts(path: Path, max_expansion: float) -> list[Part]:
    """In the order of their names. Standard input and pipes are copied, because a file is read more than once."""
    part = Part(path, str(path), path.resolve().name if path.is_dir() else path.name, max_expansion)
    if path == STANDARD_INPUT:
        return _unpacked(replace(part, shown="standard input", origin="stdin").copied(sys.stdin.buffer))
    if not path.exists():
        raise FreshrecError(f"{path} does not exist. Give the path of a file or a folder, or - for standard input.")
    if _MARKER.fullmatch(path.name):
        return []
    if path.is_dir():
        part = replace(part, partition=_partition(path.absolute()))
        return [one for member in _members(part) for one in _unpacked(member)]
    if not path.is_file():
        with path.open("rb") as pipe:
            return _unpacked(part.copied(pipe))
    return _unpacked(replace(part, partition=_partition(path.absolute().parent)))


def _codec(file: io.BufferedReader) -> Callable[[IO[bytes]], Any] | None:
    start = file.peek(8)
    return next((codec for magic, codec in _CODECS.items() if re.match(magic, start)), None)


class _Unpacking(io.RawIOBase):
    """A decompressed stream that stops when it has grown too much."""

    def __init__(self, unpacked: io.BufferedIOBase, packed: IO[bytes], part: Part) -> None:
        self._unpacked, self._packed, self._part, self.count = unpacked, packed, part, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        try:
            count = self._unpacked.readinto1(buffer)
        except _DAMAGE as error:
            raise DamagedError(f"{self._part.shown} is damaged or cut short ({error}). Get it again.") from error
        self.count += count
        self._part.check_expansion(self._packed.tell(), self.count)
        return count


def _probe(part: Part) -> None:
    """Unpack the start of a compressed file, so that one that expands too much is refused before a row is stored."""
    with part.path.open("rb") as file, suppress(DamagedError):
        if codec := _codec(file):
            stream = _Unpacking(codec(file), file, part)
            # It goes on for as long as the file is near its limit.
            while stream.read(_PROBED_BYTES):
                if file.tell() > _PROBED_BYTES and 2 * stream.count < part.max_expansion * file.tell():
                    break


def _partition(folder: Path) -> dict[str, str]:
    pairs = (unquote(name).split("=", 1) for name in folder.parts if "=" in name)
    return {key: "" if value == _NO_PARTITION else value for key, value in pairs}


def _members(folder: Part) -> Iterator[Part]:
    """The files below a folder. As in Spark, a name that starts with a dot or an underscore holds no data."""
    for path in sorted(folder.path.iterdir()):
        if path.name in ("_delta_log", ".hoodie"):
            raise FreshrecError(
                f"{folder.shown} is a Delta or Hudi table, whose files also hold deleted rows. Export it as Parquet."
            )
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            continue
        member = replace(folder, path=path, shown=f"{folder.shown}/{path.name}", origin=f"{folder.origin}/{path.name}")
        if path.is_dir():
            yield from _members(replace(member, partition=folder.partition | _partition(Path(path.name))))
        else:
            yield member


def _unpacked(part: Part) -> list[Part]:
    """The files in a zip or tar archive, or else the part itself."""
    _probe(part)
    start = part.start()
    if not start.startswith(ZIP) and start[257:263] not in (b"ustar\0", b"ustar "):
        return [part]
    packed, part = part.path.stat().st_size, part.uncompressed()
    folder = part.temporary()
    folder.path.mkdir()
    try:
        if start.startswith(ZIP):
            with zipfile.ZipFile(part.path) as zipped:
                part.check_expansion(packed, size := sum(one.file_size for one in zipped.infolist()))
                if "[Content_Types].xml" in zipped.namelist() or "mimetype" in zipped.namelist():
                    return [part]  # A workbook is a zip archive too.
                zipped.extractall(folder.path)
        else:
            with tarfile.open(part.path) as tar:
                files = [one for one in tar if one.isfile() or one.islnk()]
                part.check_expansion(packed, size := sum(one.size for one in files))
                tar.extractall(folder.path, files, filter="data")
    except (*_DAMAGE, zipfile.BadZipFile, tarfile.TarError, RuntimeError) as error:
        raise FreshrecError(f"Cannot unpack {part.shown}: {error}. Get it again, or unpack it yourself.") from None
    # Compressed files in the archive share what is left of its limit.
    members, left = list(_members(folder)), part.max_expansion * packed / max(size, 1)
    return [replace(one, max_expansion=left, free_bytes=part.free_bytes // len(members)) for one in members]
