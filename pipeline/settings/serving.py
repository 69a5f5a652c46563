"""Settings for the HTTP service."""

from typing import Any

from pydantic import Field, SecretStr

from freshrec.pipeline.settings.groups import Group
from freshrec.pipeline.settings.units import DAY, SECOND, Duration


class ServingSettings(Group):
    host: str = Field("127.0.0.1", description="Address to listen on. Any but loopback needs `api_key`.")
    port: int = Field(8000, ge=0, le=65535, description="Port to listen on; 0 takes a free one.")
    workers: int = Field(1, ge=1, le=256, description="Processes that answer on that port. Each uses one core.")
    api_key: SecretStr | None = Field(
        None, description="Key for the dashboard and every route but the two health probes."
    )
    admin_key: SecretStr | None = Field(
        None, description="A second key, for the routes under `/admin`. Without it they are off."
    )
    max_body_bytes: int = Field(4 << 20, ge=1024, description="Largest body of a request.")
    cache_megabytes: int = Field(128, ge=1, description="Each worker's memory for recent users' rows and answers.")
    database_patience: Duration = Field(
        SECOND, gt=0, description="How long an answer waits for the database before it goes on without."
    )
    shelves: dict[str, dict[str, Any]] = Field({}, description="Named requests, each a table of options.")
    experiments: dict[str, dict[str, Any]] = Field(
        {}, description="Named experiments, each a table with a `shelf` and its `arms`."
    )
    attribution_window: Duration = Field(
        DAY, gt=0, description="How long after a list an event without a `request_id` is attributed to it."
    )
    fatigue_visits: int = Field(
        3, ge=0, description="An item shown in this many visits with no response gives way to others. 0 is never."
    )
    fatigue_span: Duration = Field(7 * DAY, gt=0, description="How long a visit counts towards `fatigue_visits`.")
