"""Who may ask, and how much: keys, the Host and Origin headers, and the size of a body."""

import base64
import ipaddress
from functools import lru_cache
from hmac import compare_digest
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from freshrec.http.replies import refusal
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.serving import ServingSettings

PROBES = ("/healthz", "/readyz")
_READS = ("GET", "HEAD")

type Headers = dict[bytes, bytes]


def check_keys(settings: ServingSettings) -> None:
    key = _secret(settings.api_key)
    if not key and not _is_loopback(settings.host):
        raise FreshrecError(
            f"Anyone who can reach {settings.host or 'this machine'} could read and write here. "
            "Set FRESHREC_API_KEY, or listen on 127.0.0.1."
        )
    if key and key == _secret(settings.admin_key):
        raise FreshrecError("admin_key must differ from api_key, or every client could roll back and erase.")


class Guard:
    def __init__(self, app: ASGIApp, settings: ServingSettings) -> None:
        self._app, self._most = app, settings.max_body_bytes
        self._key, self._admin_key = _secret(settings.api_key), _secret(settings.admin_key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in PROBES and scope["method"] in _READS:
            return await self._app(scope, receive, send)
        headers: Headers = dict(scope["headers"])
        if refused := self._by_origin(scope, headers) or self._by_key(scope, headers):
            return await refused(scope, receive, send)
        if scope["method"] in _READS:
            return await self._app(scope, receive, send)

        body, more, size = bytearray(), True, int(headers.get(b"content-length", 0))
        while more and size <= self._most:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            more, size = message.get("more_body", False), len(body)
        if size > self._most:
            text = f"The body is larger than {self._most} bytes. Send it in parts, or raise max_body_bytes."
            return await refusal(413, text)(scope, receive, send)
        waiting: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def again() -> Message:
            return waiting.pop() if waiting else await receive()

        # Every body here is JSON, and `curl -d` calls it a form.
        headers[b"content-type"] = b"application/json"
        scope["headers"] = list(headers.items())
        return await self._app(scope, again, send)

    def _by_origin(self, scope: Scope, headers: Headers) -> Response | None:
        """With no key, being on this machine is the only proof, and a page in a local browser has it too."""
        if self._key:
            return None
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if not _names_loopback(host):  # Another site's name can be made to resolve to 127.0.0.1.
            return refusal(403, "Without an api_key, this server answers only as localhost or 127.0.0.1.")
        foreign = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        followed_link = scope["method"] == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        if origin not in (None, b"http://" + host) or (foreign and not followed_link):
            return refusal(403, "Without an api_key, this server refuses requests from other sites' pages.")
        return None

    def _by_key(self, scope: Scope, headers: Headers) -> Response | None:
        given = _given_key(headers, scope["method"])
        admin = bool(self._admin_key) and compare_digest(given, self._admin_key)
        if self._key and not admin and not compare_digest(given, self._key):
            text = "Send the API key as `Authorization: Bearer KEY`. In a browser, give it as the password."
            return refusal(401, text, {"WWW-Authenticate": 'Basic realm="freshrec", charset="UTF-8"'})
        if scope["path"].startswith("/admin") and not admin:
            remedy = "Send it as `Authorization: Bearer KEY`." if self._admin_key else "Set FRESHREC_ADMIN_KEY."
            return refusal(403, f"Operations need the admin key. {remedy}")
        return None


def _given_key(headers: Headers, method: str) -> bytes:
    scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return value.strip()
    # A browser sends its password whichever site makes it ask, so a password can only read.
    if scheme.lower() == b"basic" and method in _READS:
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return headers.get(b"x-api-key", b"")


def _secret(key: SecretStr | None) -> bytes:
    return key.get_secret_value().strip().encode() if key else b""


@lru_cache(maxsize=16)
def _names_loopback(header: bytes) -> bool:
    try:
        return _is_loopback(urlsplit("//" + header.decode("latin-1")).hostname or "")
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return host in ("localhost", "127.0.0.1") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
