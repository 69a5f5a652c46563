"""HTML from the templates. Every value is escaped, because ids and titles are anyone's text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from freshrec.formatting import cell, when
from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE, SECOND, format_duration

HORIZON_NAMES = {"next_window": "Next window", "next_event": "Next event"}
HORIZON_NOTES = {
    "next_window": "One list for each user, made when the window opens: an e-mail, or a home page.",
    "next_event": "A list just before each event, from all that came earlier: a page that follows clicks.",
}


def _span(micros: int) -> str:
    for unit, size in (("days", DAY), ("hours", HOUR), ("minutes", MINUTE)):
        if micros >= 2 * size:
            return f"{micros // size:,} {unit}"
    return f"{max(micros, 0) // SECOND} s"


_templates = Environment(
    loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters |= {"cell": cell, "when": when, "span": _span, "duration": format_duration}
_templates.globals |= {"horizon_names": HORIZON_NAMES, "horizon_notes": HORIZON_NOTES}


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)
