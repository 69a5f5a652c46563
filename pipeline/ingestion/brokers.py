"""Connecting to Kafka, for `producers` and `consumers` alike. Nothing else in the core imports this."""

import logging
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.stream import KafkaSettings


class KafkaUnavailableError(FreshrecError):
    """Kafka is out of reach, and may come back."""


_LOGIN_ERRORS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)


class _Network(KafkaNetClient):  # type: ignore[misc]
    """Remembers a refused login, which kafka-python retries at start-up and then reports as a timeout."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self.refusal: Exception | None = None
        self._get_connection = self._manager.get_connection
        self._manager.get_connection = self._watched_connection

    def _watched_connection(self, *args: Any, **options: Any) -> Any:
        connection = self._get_connection(*args, **options)
        if not connection.init_future.is_done:
            connection.init_future.add_errback(self._note)
        return connection

    def _note(self, error: Exception) -> None:
        if isinstance(error, _LOGIN_ERRORS):
            self.refusal = error


def check_kafka_settings(settings: KafkaSettings) -> None:
    if not settings.brokers or not settings.topics:
        raise FreshrecError("Name Kafka with --brokers HOST:PORT and --topic NAME.")
    if settings.security_protocol.startswith("SASL") and not (settings.sasl_username and settings.sasl_password):
        raise FreshrecError(f"{settings.security_protocol} needs the settings sasl_username and sasl_password.")


def for_items_topic[Settings: KafkaSettings](settings: Settings) -> Settings:
    """The settings with the topic of catalogue changes in place of the events'."""
    name = (settings.items_topic or "").strip()
    if not name or "," in name:
        raise FreshrecError("Name one topic for the catalogue with --items-topic NAME.")
    if name in settings.topics:
        raise FreshrecError(f"{name} cannot hold both events and items. Give --items-topic a topic of its own.")
    return settings.model_copy(update={"topic": name})


def connect(client_class: Callable[..., Any], settings: KafkaSettings, **options: Any) -> Any:
    """Make one of kafka-python's clients."""
    check_kafka_settings(settings)
    networks: list[_Network] = []

    def network(**config: Any) -> _Network:
        networks.append(_Network(**config))
        return networks[-1]

    defaults = {"client_id": "freshrec", "bootstrap_timeout_ms": 3000, "reconnect_backoff_max_ms": 1000}
    with plain_errors(settings):
        try:
            return client_class(kafka_client=network, **defaults | _security(settings) | options)
        except errors.KafkaError:
            for one in networks:
                one.close()  # A client that fails to start leaves its I/O thread running.
                if one.refusal:
                    raise one.refusal from None
            raise
        except ValueError as error:
            raise FreshrecError(f"Cannot use the brokers {settings.brokers}: {error}.") from None


def _security(settings: KafkaSettings) -> dict[str, Any]:
    config: dict[str, Any] = {
        "bootstrap_servers": [broker.strip() for broker in (settings.brokers or "").split(",")],
        "security_protocol": settings.security_protocol,
    }
    if settings.security_protocol.startswith("SASL") and settings.sasl_password:
        config["sasl_mechanism"] = settings.sasl_mechanism
        config["sasl_plain_username"] = settings.sasl_username
        config["sasl_plain_password"] = settings.sasl_password.get_secret_value()
        # At the DEBUG level kafka-python logs its configuration and its requests, with the password in both.
        logger = logging.getLogger("kafka")
        logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))
    if settings.security_protocol.endswith("SSL"):
        config["ssl_context"] = _tls_context(settings)
        config["ssl_check_hostname"] = settings.ssl_check_hostname
    return config


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    """Made here, because on the client's I/O thread a missing file would only look like an outage."""
    try:
        context = ssl.create_default_context(cafile=settings.ssl_cafile)
        context.check_hostname = settings.ssl_check_hostname
        if settings.ssl_certfile:
            password = settings.ssl_password.get_secret_value() if settings.ssl_password else ""
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password)
    except OSError as error:
        raise FreshrecError(
            f"Cannot set up TLS: {error}. Check ssl_cafile, ssl_certfile, ssl_keyfile and ssl_password."
        ) from None
    return context


@contextmanager
def plain_errors(settings: KafkaSettings) -> Iterator[None]:
    """Sort kafka-python's errors into those that waiting may cure and those that need the user."""
    where = f"Kafka at {settings.brokers}"
    try:
        yield
    except _LOGIN_ERRORS:
        raise FreshrecError(
            f"{where} refused the login. Check sasl_mechanism, sasl_username and sasl_password."
        ) from None
    except errors.AuthorizationError as error:
        raise FreshrecError(
            f"{where} refused access ({type(error).__name__}). "
            f"Allow this user the topic {settings.topic}"
            + (f" and the group {settings.group}." if settings.group else ".")
        ) from None
    except errors.InvalidTopicError:
        raise FreshrecError(f"{settings.topic!r} is no topic name: use letters, digits, '.', '_' and '-'.") from None
    except errors.RetriableError as error:
        raise KafkaUnavailableError(
            f"Cannot reach {where} ({type(error).__name__}). Check the broker, --brokers and TLS."
        ) from None
    except errors.KafkaError as error:
        raise FreshrecError(f"{where} reports: {error}") from None
