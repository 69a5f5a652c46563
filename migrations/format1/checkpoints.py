"""Checkpoints, from format 1 to 2. Tensors are sorted into parts; their values do not change."""

import hashlib
import json
from compression import zstd
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy
import sqlalchemy as sa
from numpy.typing import NDArray

_versions = sa.table("versions", sa.column("number"), sa.column("record", sa.JSON))
_chunks = sa.table("chunks", sa.column("version"), sa.column("position"), sa.column("data", sa.LargeBinary))

_SOURCES = ["trending", "covisits", "history"]
_GROUPS = {
    "trend": f"prior {' '.join(f'lift_{n}' for n in range(1, 10))} count age idle",
    "covisits": "after near near_newest near_in_time",
    "history": "count_1h count_7d count_45d count_365d count",
    "model": "score vector_length cosine_last cosine_best interest_1 interest_2 interest_3 interest_4 "
    "taste_short taste_medium taste_long",
    "likeness": "prior_gap count_gap age_gap count_gap_to_last same_domain usual_prior usual_count usual_age",
    "activity": "idle events events_30m events_30d",
}
_FEATURES = [f"{group}.{name}" for group, names in _GROUPS.items() for name in names.split()]
_NEW_TABLES: dict[str, tuple[tuple[int, ...], str]] = {
    "content.words": ((24,), "int32"),
    "content.tags": ((12,), "int32"),
    "content.buckets": ((16,), "int32"),
    "content.vectors": ((256,), "float16"),
    "content.offered": ((2,), "int64"),
    "content.listed": ((), "int64"),
    "content.frequency": ((), "int32"),
    "content.postings": ((32,), "int32"),
    "audiences.sums": ((7, 2), "float32"),
    "audiences.stamps": ((), "int64"),
}
_EMPTY_BLEND: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("linear", "mean", "scale"), (0,)),
    **dict.fromkeys(("bias", "output"), (32,)),
    **{"hidden": (0, 32), "range": (2, 0), "queries": (1,)},
}

type Piece = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class KeptVersion:
    record: dict[str, Any]
    items: pl.DataFrame
    """Each item `row`, with its `item_id` and the version that last freed it, `freed_at`."""


@dataclass(frozen=True)
class _Link:
    """One version's chunks, after their conversion."""

    checksum: str
    size: int
    names: list[pl.DataFrame]
    freed: list[pl.DataFrame]


def convert(conn: sa.Connection) -> list[KeptVersion]:
    """Convert every version, and return the sound ones, oldest first. A damaged one stays damaged."""
    records = list(conn.scalars(sa.select(_versions.c.record).order_by(_versions.c.number)))
    checksums = {number: checksum for record in records for number, checksum in record["checkpoint"]["chain"]}
    links = {n: link for n in checksums if (link := _convert_link(conn, n, checksums[n]))}
    kept = []
    for record in records:
        checkpoint, numbers = record["checkpoint"], [number for number, _ in record["checkpoint"]["chain"]]
        checkpoint["chain"] = [(n, links[n].checksum if n in links else checksums[n]) for n in numbers]
        if links.keys() >= set(numbers):
            chain = [links[number] for number in numbers]
            sizes = [link.size for link in chain]
            checkpoint |= {"size": sizes[-1], "snapshot_size": sizes[0], "deltas_size": sum(sizes[1:])}
            kept.append(KeptVersion(record, _items(chain)))
        checkpoint["format"] = 2
        conn.execute(sa.update(_versions).where(_versions.c.number == record["number"]).values(record=record))
    return kept


def _convert_link(conn: sa.Connection, number: int, checksum: str) -> _Link | None:
    """Rewrite one version's chunks, one at a time. Chunks that fail their checksum are left as they are."""
    positions = conn.scalars(sa.select(_chunks.c.position).where(_chunks.c.version == number)).all()
    places = [(_chunks.c.version == number) & (_chunks.c.position == position) for position in sorted(positions)]

    def read(place: sa.ColumnElement[bool]) -> bytes:
        return bytes(conn.execute(sa.select(_chunks.c.data).where(place)).scalar_one())

    if _checksum([hashlib.sha256(read(place)).digest() for place in places]) != checksum:
        return None
    digests, size, names, freed = [], 0, [], []
    for place in places:
        piece = safetensors.numpy.load(zstd.decompress(read(place)))
        if "names/items" in piece:
            rows, ids = json.loads(piece["names/items"].tobytes())
            names.append(pl.DataFrame({"row": rows, "item_id": ids}, {"row": pl.Int32, "item_id": pl.String}))
        if "rows/items.freed_at" in piece:
            freed.append(
                pl.DataFrame({"row": piece["rows/items.freed_at"], "freed_at": piece["values/items.freed_at"]})
            )
        data = zstd.compress(safetensors.numpy.save(_converted(piece)), level=1)
        conn.execute(sa.update(_chunks).where(place).values(data=data))
        digests.append(hashlib.sha256(data).digest())
        size += len(data)
    return _Link(_checksum(digests), size, names, freed)


def _converted(piece: Piece) -> Piece:
    if "whole/blend.linear" in piece:  # The piece that has all the small arrays.
        named = {"whole/blend.features": _FEATURES, "whole/retrieval.sources": _SOURCES}
        piece |= {key: np.frombuffer(json.dumps(names).encode(), np.uint8) for key, names in named.items()}
        piece.setdefault("whole/index.centres", np.zeros((0, 0), np.float16))
        repeats, events = piece.pop("whole/signals.repeats")
        piece["whole/repeats.counts"] = np.array([repeats, events]) * min(1.0, 20_000 / max(events, 1))
        piece["whole/repeats.common"] = np.array([repeats / max(events, 1) >= 0.05], np.uint8)
        piece |= {"whole/trend.strays": np.zeros((0, 3), np.int64), "whole/trend.stray_weights": np.zeros((0, 9))}
        piece["whole/trend.guards"] = np.array([0, 1e20], np.float32)  # Format 1 had neither.
        piece |= _empty_parts() | {"whole/audiences.since": piece["whole/trend.clock"] + 1}
    return {f"{_part(key)}/{key.replace('whole/weights.', 'whole/model.')}": array for key, array in piece.items()}


def _empty_parts() -> Piece:
    """The signals and the blend for carts that format 1 lacks. They are filled from the next refresh on."""
    piece: Piece = {
        "names/terms": np.frombuffer(b"[[],[]]", np.uint8),
        "whole/content.revision": np.array([-1]),
        "whole/content.newest": np.zeros(0, np.int64),
        "whole/content.counts": np.zeros(3, np.int64),
        "whole/content.widths": np.zeros(3, np.int64),
        "whole/content.vector_sum": np.zeros(256),
        "whole/audiences.totals": np.zeros((7, 2)),
        "whole/funnel.purchases": np.zeros(2),
        "whole/funnel.types": np.zeros(0, np.uint32),
        "whole/funnel.steps": np.zeros((0, 2)),
        "whole/funnel.repeats.counts": np.zeros(2),
        "whole/funnel.repeats.common": np.zeros(1, np.uint8),
        "whole/cart_blend.features": np.frombuffer(b"[]", np.uint8),
        **{f"whole/cart_blend.{name}": np.zeros(shape, np.float32) for name, shape in _EMPTY_BLEND.items()},
        "whole/audiences.clock": np.zeros(1, np.int64),
    }
    for name, (shape, dtype) in _NEW_TABLES.items():
        piece |= {f"rows/{name}": np.zeros(1, np.int32), f"values/{name}": np.zeros((1, *shape), dtype)}
    return piece


def _part(key: str) -> str:
    name = key.partition("/")[2]
    if name in ("items", "domains", "items.freed_at"):
        return "vocabularies"
    counted = ("trend.", "covisits.", "signals.", "repeats.", "content.", "audiences.", "funnel.", "terms")
    return "signals" if name.startswith(counted) else "weights"


def _items(chain: list[_Link]) -> pl.DataFrame:
    names = pl.concat(frame for link in chain for frame in link.names).unique("row", keep="last")
    freed = pl.concat(frame for link in chain for frame in link.freed).unique("row", keep="last")
    return names.join(freed, "row", "left").with_columns(pl.col("freed_at").fill_null(0))


def _checksum(digests: list[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]
