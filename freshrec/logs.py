"""Logs on standard error, as text for people or as JSON lines for a collector."""

import logging
from datetime import UTC, datetime

import msgspec

from freshrec.pipeline.settings.operating import LogSettings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line, enc_hook=str).decode()


def start_logging(settings: LogSettings, *, service: bool = False) -> None:
    """A command reports for itself and logs only warnings; a service logs at `log_level`."""
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s" if service else "%(message)s")
    handler.setFormatter(_JsonLines() if settings.log_format == "json" else text)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    level = settings.log_level.upper() if service or "log_level" in settings.model_fields_set else "WARNING"
    logging.getLogger("freshrec").setLevel(level)
    # The consumer says once what the client would say at every reconnection.
    logging.getLogger("kafka").setLevel(logging.INFO if level == "DEBUG" else logging.CRITICAL)
