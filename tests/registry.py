"""A stand-in for a Schema Registry, and records in its wire format. It answers the reads of Confluent's REST API."""

import base64
import json
import ssl
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from threading import Thread
from typing import Self
from urllib.parse import unquote, urlsplit

import fastavro


def avro_record(name: str, /, **fields: object) -> dict:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def framed(schema_id: int, body: bytes) -> bytes:
    return b"\0" + schema_id.to_bytes(4) + body


class Registry:
    """Runs within `with`. While `outage` is an HTTP status, that is every answer; if it is 0, the server hangs up."""

    def __init__(self, login: str | None = None, tls: ssl.SSLContext | None = None) -> None:
        self.login, self.outage = login, None
        self.requests: list[str] = []
        self._answers: dict[str, dict] = {}
        self._named: dict[str, object] = {}
        self._count = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def add(self, schema: str, subject: str = "events-value", **more: object) -> int:
        """Register a schema as version 1 of the subject, and return its id. As in the API, Avro has no `schemaType`."""
        self._count += 1
        answer = self._answers[f"/schemas/ids/{self._count}"] = {"schema": schema, **more}
        self._answers[f"/subjects/{subject}/versions/1"] = {
            "subject": subject,
            "id": self._count,
            "version": 1,
        } | answer
        return self._count

    def avro(self, schema: dict | str, **more: object) -> Callable[[object], bytes]:
        """Register an Avro schema, and return what writes its records."""
        schema_id, parsed = self.add(json.dumps(schema), **more), fastavro.parse_schema(schema, self._named)

        def write(value: object) -> bytes:
            fastavro.schemaless_writer(body := BytesIO(), parsed, value)
            return framed(schema_id, body.getvalue())

        return write

    def answer(self, path: str, authorization: str | None) -> tuple[int, dict]:
        self.requests.append(path)
        if self.outage is not None:
            return self.outage, {"error_code": self.outage, "message": "Not now"}
        if self.login and authorization != f"Basic {base64.b64encode(self.login.encode()).decode()}":
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if path in self._answers:
            return 200, self._answers[path]
        return 404, {"error_code": 40403 if path.startswith("/schemas/ids/") else 40401, "message": "Not found"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, answer = self.server.registry.answer(unquote(urlsplit(self.path).path), self.headers["Authorization"])
        if status:
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_: object) -> None:
        pass
