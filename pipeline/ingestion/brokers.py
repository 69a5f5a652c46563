"""Connecting to Kafka, for `producers` and `consumers` alike. Nothing else in the core imports this."""

import logging
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from kafka import errors

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.network import LOGIN_ERRORS, certificate_problem, make_network
from freshrec.pipeline.settings.stream import KafkaSettings


class KafkaUnavailableError(FreshrecError):
    """Kafka is out of reach, and may come back."""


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
    defaults = {"client_id": "freshrec", "bootstrap_timeout_ms": 3000, "reconnect_backoff_max_ms": 1000}
    with plain_errors(settings):
        try:
            return client_class(kafka_client=make_network, **defaults | _security(settings) | options)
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
        config["ssl_context"] = tls_context(settings, "ssl_cafile")
        config["ssl_context"].check_hostname = settings.ssl_check_hostname
    return config


def tls_context(settings: KafkaSettings, authority: Literal["ssl_cafile", "schema_registry_cafile"]) -> ssl.SSLContext:
    """Made here, because on the client's I/O thread a missing file would only look like an outage."""
    try:
        context = ssl.create_default_context(cafile=(cafile := getattr(settings, authority)))
        if cafile:
            # `openssl req -x509` leaves out extensions that this flag demands. The chain and name are still checked.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.ssl_certfile:
            password = settings.ssl_password.get_secret_value() if settings.ssl_password else ""
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password)
    except OSError as error:
        raise FreshrecError(
            f"Cannot set up TLS: {error}. Check {authority}, ssl_certfile, ssl_keyfile and ssl_password."
        ) from None
    return context


@contextmanager
def plain_errors(settings: KafkaSettings) -> Iterator[None]:
    """Sort kafka-python's errors into those that waiting may cure and those that need the user."""
    where = f"Kafka at {settings.brokers}"
    try:
        yield
    except LOGIN_ERRORS:
        raise FreshrecError(
            f"{where} refused the login. Check security_protocol, sasl_mechanism, sasl_username and sasl_password."
        ) from None
    except errors.AuthorizationError as error:
        raise FreshrecError(
            f"{where} refused access ({type(error).__name__}). "
            f"Allow this user the topic {settings.topic}"
            + (f" and the group {settings.group}." if settings.group else ".")
        ) from None
    except errors.InvalidTopicError:
        raise FreshrecError(f"{settings.topic!r} is no topic name: use letters, digits, '.', '_' and '-'.") from None
    except (errors.RetriableError, errors.UnknownBrokerIdError) as error:  # The latter: a leader has just gone.
        if problem := certificate_problem(error):
            raise FreshrecError(
                f"{where} refused this client's certificate ({problem}). Check ssl_certfile and ssl_keyfile."
                if problem.startswith("alert")
                else f"{where} is not trusted ({problem}). Check ssl_cafile, and the host names in --brokers."
            ) from None
        raise KafkaUnavailableError(
            f"Cannot reach {where} ({type(error).__name__}). Check the broker, --brokers and security_protocol."
        ) from None
    except errors.KafkaError as error:
        raise FreshrecError(f"{where} reports: {error}") from None
