"""Settings for when refreshes run, where, and what is kept."""

from typing import Literal

from pydantic import Field

from freshrec.pipeline.settings.groups import Group
from freshrec.pipeline.settings.units import DAY, SECOND, Duration


class ScheduleSettings(Group):
    interval: Duration = Field(5 * SECOND, gt=0, description="How often the scheduler looks for closed windows.")
    cron: str | None = Field(None, description="Refresh on this five-field cron schedule, in UTC, instead.")


class DeviceSettings(Group):
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$", description="Where the model runs: `cpu` or `cuda`.")
    threads: int = Field(1, ge=1, description="Threads for torch, in the whole process. Results depend on the count.")


class DiskCacheSettings(Group):
    disk_cache_folder: str | None = Field(
        None,
        description="Where large versions are cached, for quick starts. By default `$XDG_CACHE_HOME` or `~/.cache`.",
    )
    disk_cache_megabytes: int = Field(8192, ge=0, description="Most that those files take, of all stores. 0 is none.")
    disk_cache_above_megabytes: int = Field(
        16, ge=0, description="Size of a stored version, or of a catalogue, from which it is cached there."
    )


class LogSettings(Group):
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="Least level that is logged.")
    log_format: Literal["text", "json"] = Field("text", description="Log lines as text, or as one JSON object each.")


class RetentionSettings(Group):
    keep_versions: int = Field(24, ge=1, description="Newest versions that can be rolled back to.")
    keep_events: Duration | None = Field(None, gt=0, description="Delete learned events older than this.")
    keep_users: Duration | None = Field(None, gt=0, description="Delete the memory of a user idle for this long.")
    keep_items: Duration | None = Field(
        None, gt=0, description="Drop an item without an event for this long, unless the catalogue offers it."
    )
    keep_rejects: Duration | None = Field(90 * DAY, gt=0, description="Delete rejects stored this long ago.")
    keep_lists: Duration | None = Field(
        30 * DAY, gt=0, description="Delete logged lists older than this. Their figures stay."
    )
