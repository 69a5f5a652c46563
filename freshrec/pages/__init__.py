"""HTML from the templates. Every value is escaped, because ids and titles are anyone's text."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from freshrec.formatting import GOAL_HINT, cell, when
from freshrec.pipeline.settings.units import format_duration, format_span

HORIZON_NAMES = {"next_window": "Next window", "next_event": "Next event"}
HORIZON_NOTES = {
    "next_window": "One list for each user, made when the window opens: an e-mail, or a home page.",
    "next_event": "A list just before each event, from all that came earlier: a page that follows clicks.",
}


def _with_code(text: str) -> Markup:
    """A message with its `commands` set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", escape(text)))


_templates = Environment(
    loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters |= {"cell": cell, "when": when, "span": format_span, "code": _with_code, "duration": format_duration}
_templates.globals |= {
    "root": "./",
    "goal_hint": GOAL_HINT,
    "horizon_names": HORIZON_NAMES,
    "horizon_notes": HORIZON_NOTES,
}


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)
