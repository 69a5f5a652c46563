"""Settings for the store, Kafka and windows."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr

from freshrec.pipeline.settings.groups import Group
from freshrec.pipeline.settings.units import HOUR, MINUTE, SECOND, Duration


class StoreSettings(Group):
    db: SecretStr = Field(SecretStr("sqlite:///freshrec.db"), description="URL of the store.")


class WindowSettings(Group):
    window: Duration = Field(HOUR, ge=SECOND, description="Length of a window, in event time.")
    lateness: Duration = Field(
        MINUTE, description="How long past its end a window stays open for events that arrive out of order."
    )
    idle_after: Duration = Field(
        10 * SECOND, description="How long a silent or late sender with nothing unread holds windows open."
    )
    abandon_after: Duration = Field(
        2 * MINUTE, description="Time without a consumer after which a partition stops holding other senders back."
    )


class KafkaSettings(Group):
    brokers: str | None = Field(None, description="Kafka brokers, as host:port separated by commas.")
    topic: str = Field("events", description="Kafka topic to read, or several separated by commas.")
    items_topic: str | None = Field(None, description="Kafka topic of catalogue changes, keyed by item.")
    group: str | None = Field(None, description="Kafka consumer group. By default each store has one of its own.")
    partitions: int = Field(4, ge=1, description="Partitions of a topic that `produce` has to create.")
    compression_type: Literal["none", "gzip", "snappy", "lz4", "zstd"] = Field(
        "lz4", description="The codec with which `produce` compresses records."
    )
    session_timeout: Duration = Field(
        10 * SECOND, ge=SECOND, description="Time after which Kafka gives a dead consumer's partitions away."
    )
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        "PLAINTEXT", description="How to connect to the brokers."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = Field(
        "PLAIN", description="How to log in when the protocol is SASL_PLAINTEXT or SASL_SSL."
    )
    sasl_username: str | None = Field(None, description="User name for SASL.")
    sasl_password: SecretStr | None = Field(None, description="Password for SASL.")
    ssl_cafile: Path | None = Field(None, description="PEM file of the authorities to trust for TLS.")
    ssl_certfile: Path | None = Field(None, description="PEM file of the client's certificate, for mutual TLS.")
    ssl_keyfile: Path | None = Field(None, description="PEM file of the client's private key.")
    ssl_password: SecretStr | None = Field(None, description="Password of the client's private key.")
    ssl_check_hostname: bool = Field(True, description="Whether a broker's certificate must name its host.")
    schema_registry: SecretStr | None = Field(
        None, description="URL of the Schema Registry, for Avro records; or several separated by commas."
    )
    schema_registry_username: str | None = Field(None, description="User name or API key for the Schema Registry.")
    schema_registry_password: SecretStr | None = Field(None, description="Password or secret for the Schema Registry.")
    schema_registry_cafile: Path | None = Field(
        None, description="PEM file of the authorities to trust for the Schema Registry."
    )

    @property
    def topics(self) -> list[str]:
        return list(dict.fromkeys(name.strip() for name in self.topic.split(",") if name.strip()))
