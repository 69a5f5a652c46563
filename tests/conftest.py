"""Stores and brokers for every test. Each server starts once, when a test first needs it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from freshrec.pipeline.store.database import Store
from tests.browser import chromium
from tests.services import Kafka, MissingServiceError, PgBouncer, Postgres, Server, fresh_database


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_the_shell(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """A developer's FRESHREC_DB or FRESHREC_BROKERS must never be written to by a test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("FRESHREC_") and not name.startswith(("FRESHREC_TEST_", "FRESHREC_DATA")):
                patch.delenv(name)
        patch.setenv("FRESHREC_DISK_CACHE_FOLDER", str(tmp_path_factory.mktemp("cache")))
        yield


def _running(server: Server) -> Iterator[Server]:
    with ExitStack() as stack:
        try:
            stack.enter_context(server)
        except MissingServiceError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
        yield server


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    """A server of the tests' own, which a test may stop if it starts it again."""
    yield from _running(Postgres())


@pytest.fixture(scope="session")
def kafka() -> Iterator[Kafka]:
    """A broker of the tests' own, which a test may stop if it starts it again."""
    yield from _running(Kafka())


@pytest.fixture(scope="session")
def postgres_server_url(request: pytest.FixtureRequest) -> str:
    return os.environ.get("FRESHREC_TEST_POSTGRES") or request.getfixturevalue("postgres").url


@pytest.fixture(scope="session")
def brokers(request: pytest.FixtureRequest) -> str:
    return os.environ.get("FRESHREC_TEST_BROKERS") or request.getfixturevalue("kafka").brokers


@pytest.fixture
def topic() -> str:
    """A name that no topic or group has yet."""
    return f"freshrec-test-{secrets.token_hex(6)}"


@pytest.fixture
def postgres_url(postgres_server_url: str) -> Iterator[str]:
    with fresh_database(postgres_server_url) as url:
        yield url


@pytest.fixture
def pgbouncer(postgres_url: str) -> Iterator[PgBouncer]:
    yield from _running(PgBouncer(postgres_url))


@pytest.fixture
def sqlite_url(tmp_path: Path) -> str:
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request: pytest.FixtureRequest) -> str:
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def store(store_url: str) -> Iterator[Store]:
    with Store(store_url) as opened:
        yield opened


@pytest.fixture
def sqlite_store(sqlite_url: str) -> Iterator[Store]:
    with Store(sqlite_url) as opened:
        yield opened


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened
