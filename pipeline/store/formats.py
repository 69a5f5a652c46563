"""The version of each stored format. To change a format, raise its number here and convert it in a migration."""

from freshrec.pipeline.errors import FormatError

FORMATS = frozendict(record=2, settings=1, checkpoint=2, timeline=2, memory=1)


def check_format(kind: str, found: int) -> None:
    """Only the newest format is read. This also stops a running process whose store was migrated under it."""
    if found != FORMATS[kind]:
        error = FormatError.newer if found > FORMATS[kind] else FormatError.older
        raise error(f"A stored {kind} of format {found}")
