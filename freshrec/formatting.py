"""Numbers and times as text for people, on the command line and in pages alike."""

from collections.abc import Container

from freshrec.pipeline.settings.units import SECOND, format_moment

GOAL_HINT = (
    "This log has purchases beside other events, and only a purchase makes an item seen. To rank for purchases too, "
    "give their event type as the goal, as in `--goal purchase`."
)


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def when(micros: int | None) -> str:
    return (
        ""
        if micros is None
        else format_moment(micros // SECOND * SECOND)[:-1].replace("T", " ").removesuffix(" 00:00:00")
    )


def free_name(name: str, taken: Container[str]) -> str:
    """A name for a catalogue's column in a table that has these already."""
    return free_name(f"item_{name}", taken) if name in taken else name
