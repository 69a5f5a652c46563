"""All settings in one flat namespace: from a flag, else `FRESHREC_*`, else the file, else the default."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.learning import LearningSettings
from freshrec.pipeline.settings.operating import (
    DeviceSettings,
    DiskCacheSettings,
    LogSettings,
    RetentionSettings,
    ScheduleSettings,
)
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.pipeline.settings.serving import ServingSettings
from freshrec.pipeline.settings.stream import KafkaSettings, StoreSettings, WindowSettings

DEFAULT_FILE = Path("freshrec.toml")
_PREFIX = "FRESHREC_"
# Read by the command line, the tests and the benchmarks, not by `Settings`.
_OTHER_VARIABLES = ("FRESHREC_CONFIG", "FRESHREC_DATA", "FRESHREC_TEST_")
_SERVICE_ADDRESS = re.compile(r"\w+_PORT=(tcp|udp|sctp)://.*")
_SERVICE_DETAIL = re.compile(r"(\w+?)_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)")


class Settings(
    StoreSettings,
    WindowSettings,
    KafkaSettings,
    ReadingSettings,
    ServingSettings,
    ScheduleSettings,
    DeviceSettings,
    DiskCacheSettings,
    LogSettings,
    RetentionSettings,
    LearningSettings,
    BaseSettings,
):
    """Only the front doors and the services take this. The code under them takes one of its groups."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        validate_default=False,
        allow_inf_nan=False,
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, _environment()

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed. They are written as a user would write them."""
        checked = _validate(changes)
        return self.model_copy(update={name: getattr(checked, name) for name in changes})


def load_settings(config: str | Path | None = None, **flags: Any) -> Settings:
    """Gather the settings. A flag that is None was not given."""
    for name in os.environ:
        key = name.removeprefix(_PREFIX).lower()
        ours = name.startswith(_PREFIX) and not name.startswith(_OTHER_VARIABLES) and not _is_from_kubernetes(name)
        if ours and key not in Settings.model_fields:
            raise FreshrecError(f"{name}: {_unknown(key)}")
    try:
        environment = _environment()()
    except SettingsError as error:
        raise FreshrecError(f"{error}. Lists and tables in FRESHREC_* variables are written as JSON.") from None
    given = {name: value for name, value in flags.items() if value is not None}
    return _validate(_read_file(config) | environment | given)


def _environment() -> EnvSettingsSource:
    source = EnvSettingsSource(Settings)
    source.env_vars = {name: value for name, value in source.env_vars.items() if not _is_from_kubernetes(name.upper())}
    return source


def _is_from_kubernetes(name: str) -> bool:
    """A pod gets variables for each Service. One named freshrec or freshrec-db puts them under our prefix."""
    if detail := _SERVICE_DETAIL.fullmatch(name):
        return f"{detail[1]}_SERVICE_HOST" in os.environ
    return bool(_SERVICE_ADDRESS.fullmatch(f"{name}={os.environ.get(name)}"))


def _read_file(config: str | Path | None) -> dict[str, Any]:
    if config is None and not DEFAULT_FILE.exists():
        return {}
    path = Path(config or DEFAULT_FILE)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise FreshrecError(f"Cannot read the settings in {path}: {error}") from None


def _validate(values: dict[str, Any]) -> Settings:
    if reset := [name for name in LearningSettings.model_fields if str(values.get(name)).strip().lower() == "default"]:
        defaults = LearningSettings().record()
        values = values | {name: defaults[name] for name in reset}
    try:
        return Settings(**values)
    except ValidationError as error:
        # Pydantic's own text quotes the input, which may be a password.
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            unknown = problem["type"] == "extra_forbidden"
            text = _unknown(key) if unknown else problem["msg"].removeprefix("Value error, ")
            problems.append(f"Setting {key}: {text}" if key else text)
        raise FreshrecError("\n".join(problems)) from None


def _unknown(key: str) -> str:
    close = difflib.get_close_matches(key, Settings.model_fields, n=1)
    return "there is no such setting" + (f"; did you mean {close[0]}?" if close else "; see docs/settings.md")
