"""Records in the Schema Registry's wire format, turned into the JSON that the parser reads.

Such a record is a zero byte, the id of its schema in four bytes, and then Avro, JSON or Protobuf.
"""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any

import msgspec
lazy import fastavro

from freshrec.consumers.registry import Registry, Schema
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser import MAX_RECORD_BYTES

_HEADER_BYTES = 5
_encode = msgspec.json.Encoder(decimal_format="number").encode

type _Reader = Callable[[bytes], bytes]
"""From what follows the header to JSON."""


class _UnreadableError(Exception):
    """The record is a reject, for this reason."""


class Decoder:
    """Each record is read by the schema that it was written with, so schemas may change in any way."""

    def __init__(self, registry: Registry | None) -> None:
        self._registry = registry
        self._readers: dict[bytes, _Reader] = {}

    def to_json(self, values: list[Any]) -> tuple[list[Any], dict[int, str]]:
        """The values with no wire format left, and by index why some could not be read. Those are left empty.

        Nothing of an unread record is kept, because `forget` could not find a user's id in its bytes.
        """
        if min(filter(None, values), default=b"{")[0]:  # None starts with a zero byte.
            return values, {}
        values, problems = list(values), {}
        readers = self._readers.copy()  # A schema that cannot be had is asked for again in the next batch.
        for index, value in enumerate(values):
            if not value or value[0] or len(value) < _HEADER_BYTES:
                continue
            header = value[:_HEADER_BYTES]
            if header not in readers:
                try:
                    readers[header] = self._readers[header] = self._reader(int.from_bytes(header[1:], signed=True))
                except _UnreadableError as error:
                    readers[header] = partial(_refuse, str(error))
            try:
                values[index] = readers[header](value[_HEADER_BYTES:])
            except _UnreadableError as error:
                values[index], problems[index] = b"", str(error)
        return values, problems

    def _reader(self, schema_id: int) -> _Reader:
        if self._registry is None:
            return _read_without_schema
        if schema_id < 0 or (schema := self._registry.by_id(schema_id)) is None:
            raise _UnreadableError(f"record names schema {schema_id}, which the registry lacks; check schema_registry")
        if schema.schema_type == "JSON":
            return bytes
        if schema.schema_type != "AVRO":
            kind = schema.schema_type.capitalize()
            return partial(_refuse, f"record is {kind} (schema {schema_id}), which is not read; send Avro or JSON")
        try:
            return partial(_read_avro, _parse_avro(schema, self._registry, {}, set()), schema_id)
        except FreshrecError:
            raise
        except Exception as error:  # fastavro has no one error for a bad schema.
            raise _UnreadableError(f"record's Avro schema {schema_id} cannot be used: {error!r}") from None


def _parse_avro(schema: Schema, registry: Registry, named: dict[str, Any], visited: set[object]) -> Any:
    """`named` gathers the types of the schemas that this one refers to."""
    for reference in schema.references or ():
        if reference not in visited:
            visited.add(reference)
            if referred := registry.by_reference(reference):
                _parse_avro(referred, registry, named, visited)
    # Registries accept defaults that Avro's rules forbid, and a record's own schema needs none to be read.
    return fastavro.parse_schema(msgspec.json.decode(schema.schema), named, _ignore_default_error=True)


def _read_avro(schema: Any, schema_id: int, body: bytes) -> bytes:
    if len(body) > MAX_RECORD_BYTES:
        raise _UnreadableError(f"record is larger than {MAX_RECORD_BYTES} bytes")
    stream = BytesIO(body)
    try:
        text = _encode(fastavro.schemaless_reader(stream, schema))
        if stream.tell() == len(body):
            return text
    except Exception:  # Nor has it one for bad bytes.
        pass
    raise _UnreadableError(f"record does not fit its Avro schema {schema_id}; check schema_registry and the sender")


def _read_without_schema(body: bytes) -> bytes:
    if not body.startswith(b"{") or not body.rstrip().endswith(b"}"):
        raise _UnreadableError(
            "record looks like Avro or Protobuf from a Schema Registry; set schema_registry and run `freshrec reread`"
        )
    return body


def _refuse(reason: str, body: bytes) -> bytes:
    raise _UnreadableError(reason)
