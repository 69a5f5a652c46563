"""A version's tables as chunks of compressed safetensors: a snapshot, then the rows that each refresh changed.

A tensor's key is `part/kind/name`, as in `signals/values/trend.counts`.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from compression import zstd

import numpy as np
import safetensors.numpy
from sqlalchemy import Connection

from freshrec.pipeline.data.tables import PIECE_BYTES, Piece, Tables
from freshrec.pipeline.errors import DamagedVersionError
from freshrec.pipeline.store.formats import check_format
from freshrec.pipeline.store.versions import Checkpoint, Version, read_chunks

_LONGEST_CHAIN = 200

type Parts = Mapping[str, Tables]


def snapshot_due(parent: Checkpoint) -> bool:
    """Once the deltas outweigh the last snapshot. Amortised, the bytes written then follow the change."""
    return parent.deltas_size > parent.snapshot_size or len(parent.chain) >= _LONGEST_CHAIN


def pack(parts: Parts, number: int, parent: Checkpoint | None) -> tuple[Checkpoint, list[bytes]]:
    """The checkpoint of version `number`, and its own chunks."""
    base = None if parent is None or snapshot_due(parent) else parent
    pieces = _joined(parts, Tables.delta if base else Tables.snapshot)
    chunks = [zstd.compress(safetensors.numpy.save(piece), level=1) for piece in pieces]
    link, size = (number, _checksum(chunks)), sum(map(len, chunks))
    if base is None:
        return Checkpoint([link], size, size, 0), chunks
    return Checkpoint([*base.chain, link], size, base.snapshot_size, base.deltas_size + size), chunks


def unpack(conn: Connection, version: Version, parts: Parts, have: int = 0) -> Iterator[Piece]:
    """The pieces of all but the first `have` links of the chain. They must have exactly the tensors of `parts`."""
    known = _keys(parts, Tables.snapshot_keys)
    for place in range(have, len(version.checkpoint.chain)):
        missing = _keys(parts, Tables.delta_keys if place else Tables.snapshot_keys)
        for piece in _read_link(conn, version, place):
            if left_over := piece.keys() - known:
                raise mismatch(version, f"the tensor {min(left_over)} is left over")
            for key, array in piece.items():
                part, name = key.split("/", 1)
                if not parts[part].fits(name, array):
                    raise mismatch(version, f"the tensor {key} has another type or shape")
            missing -= piece.keys()
            yield piece
        if missing:
            raise mismatch(version, f"the tensor {min(missing)} is missing")


def apply(parts: Parts, piece: Piece) -> None:
    """Take one piece into the tables. The part with the shared vocabularies must come first."""
    for part, tables in parts.items():
        tables.apply(of_part(piece, part))


def of_part(piece: Piece, part: str) -> Piece:
    """One part's arrays, under their keys within it."""
    prefix = f"{part}/"
    return {key.removeprefix(prefix): array for key, array in piece.items() if key.startswith(prefix)}


def read_part(conn: Connection, version: Version, part: str, tables: Tables) -> None:
    """Load one part alone, without building the model."""
    for place in range(len(version.checkpoint.chain)):
        for piece in _read_link(conn, version, place):
            apply({part: tables}, piece)


def check(conn: Connection, version: Version) -> None:
    """Raise unless every chunk matches its checksum and every number is finite."""
    for place in range(len(version.checkpoint.chain)):
        for piece in _read_link(conn, version, place):
            if not all(np.isfinite(array).all() for array in piece.values()):
                raise DamagedVersionError(f"Version {version.number} has weights that are not finite. Choose another.")


def mismatch(version: Version, cause: str) -> DamagedVersionError:
    return DamagedVersionError(
        f"Version {version.number} does not fit the model {version.settings['model']}: {cause}. Run `freshrec retrain`."
    )


def _read_link(conn: Connection, version: Version, place: int) -> Iterator[Piece]:
    """The pieces that one version of the chain stored. None is opened before all have been checked."""
    check_format("checkpoint", version.checkpoint.format)
    number, checksum = version.checkpoint.chain[place]
    chunks = read_chunks(conn, number)
    if _checksum(chunks) != checksum:
        raise DamagedVersionError(
            f"Version {version.number} is damaged: the chunks stored by version {number} fail their checksum. "
            "Run `freshrec retrain`, or `freshrec promote` an earlier version."
        )
    return (safetensors.numpy.load(zstd.decompress(chunk)) for chunk in chunks)


def _joined(parts: Parts, pieces_of: Callable[[Tables], Iterable[Piece]]) -> Iterator[Piece]:
    """The parts' pieces under their full keys, joined until each is about a chunk's size."""
    joined: Piece = {}
    for part, tables in parts.items():
        for piece in pieces_of(tables):
            piece = {f"{part}/{key}": array for key, array in piece.items()}
            if joined.keys() & piece.keys() or sum(array.nbytes for array in joined.values()) > PIECE_BYTES:
                yield joined
                joined = {}
            joined |= piece
    yield joined


def _keys(parts: Parts, keys_of: Callable[[Tables], set[str]]) -> set[str]:
    return {f"{part}/{key}" for part, tables in parts.items() for key in keys_of(tables)}


def _checksum(chunks: list[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(chunk).digest() for chunk in chunks)).hexdigest()[:32]
