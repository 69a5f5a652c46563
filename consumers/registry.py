"""Schemas from a Schema Registry, by Confluent's REST API."""

from typing import Self
from urllib.parse import quote

import msgspec
lazy import httpx

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.brokers import tls_context
from freshrec.pipeline.ingestion.network import certificate_problem
from freshrec.pipeline.settings.stream import KafkaSettings

_TIMEOUT_SECONDS = 5
_NOT_FOUND = (40401, 40402, 40403)
"""The registry's codes for an unknown subject, version and schema. Any other 404 may come from a proxy before it."""


class RegistryUnavailableError(FreshrecError):
    """The registry is out of reach, and may come back."""


class Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class Schema(msgspec.Struct, frozen=True, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[Reference] | None = None


class _Failure(msgspec.Struct):
    error_code: int


class Registry:
    def __init__(self, urls: list[httpx.URL], settings: KafkaSettings) -> None:
        login = (urls[0].username, urls[0].password) if urls[0].userinfo else None
        if settings.schema_registry_username:
            password = settings.schema_registry_password
            login = settings.schema_registry_username, password.get_secret_value() if password else ""
        # Messages and httpx's log show the address, so the login is taken out of it.
        self._urls = [str(url.copy_with(userinfo=b"")).rstrip("/") for url in urls]
        self._login, self._tls = login, tls_context(settings, "schema_registry_cafile")

    @classmethod
    def named_in(cls, settings: KafkaSettings) -> Self | None:
        if not settings.schema_registry:
            return None
        try:
            urls = [httpx.URL(url.strip()) for url in settings.schema_registry.get_secret_value().split(",")]
        except httpx.InvalidURL:
            urls = []
        # An @ after the host is the end of a password that has a / or a ? in it.
        if not urls or not all(
            url.scheme in ("http", "https") and url.host and "@" not in str(url.copy_with(userinfo=b"")) for url in urls
        ):
            raise FreshrecError(
                "Write schema_registry as http://HOST:PORT or https://HOST, "
                "and its login as schema_registry_username and schema_registry_password."
            )
        return cls(urls, settings)

    def by_id(self, schema_id: int) -> Schema | None:
        """None if the registry says that it has no such schema."""
        return self._get(f"schemas/ids/{schema_id}")

    def by_reference(self, reference: Reference) -> Schema | None:
        return self._get(f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true")

    def _get(self, path: str) -> Schema | None:
        for url in self._urls[:-1]:
            try:
                return self._get_from(url, path)
            except RegistryUnavailableError:
                continue
        return self._get_from(self._urls[-1], path)

    def _get_from(self, url: str, path: str) -> Schema | None:
        where = f"the schema registry at {url}"
        try:
            answer = httpx.get(f"{url}/{path}", auth=self._login, verify=self._tls, timeout=_TIMEOUT_SECONDS)
        except httpx.HTTPError as error:
            if problem := certificate_problem(error):
                raise FreshrecError(
                    f"TLS with {where} failed: {problem}. Check schema_registry_cafile and ssl_certfile."
                ) from None
            raise RegistryUnavailableError(f"Cannot reach {where} ({type(error).__name__}).") from None
        if answer.status_code in (401, 403):
            raise FreshrecError(
                f"The schema registry at {url} refused the login (HTTP {answer.status_code}). "
                "Check schema_registry_username and schema_registry_password, and that this user may read schemas."
            )
        try:
            if answer.is_success:
                return msgspec.json.decode(answer.content, type=Schema)
            if msgspec.json.decode(answer.content, type=_Failure).error_code in _NOT_FOUND:
                return None
        except ValueError, msgspec.MsgspecError:
            pass
        raise RegistryUnavailableError(f"No schema came from {where} (HTTP {answer.status_code}). Check its address.")
