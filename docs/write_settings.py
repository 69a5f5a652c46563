"""Write settings.md from the settings' own descriptions: `python docs/write_settings.py`."""

from annotationlib import get_annotations
from pathlib import Path
from typing import Literal, get_args, get_origin

from freshrec.pipeline.settings import Settings, learning, models, operating, reading, serving, stream, updates

PAGE = Path(__file__).with_name("settings.md")
SECTIONS = {
    "Store, windows and Kafka": [stream.StoreSettings, stream.WindowSettings, stream.KafkaSettings],
    "Reading events": [reading.ReadingSettings, reading.InterestSettings],
    "Serving": [serving.ServingSettings, operating.DiskCacheSettings],
    "Scheduling, logs and retention": [
        operating.ScheduleSettings,
        operating.DeviceSettings,
        operating.LogSettings,
        operating.RetentionSettings,
    ],
    "Learning": [
        learning.RecipeSettings,
        models.ModelSettings,
        learning.SignalSettings,
        learning.IndexSettings,
        updates.TrainingSettings,
        learning.GateSettings,
    ],
    "IMSR and FPSKD": [updates.ImsrSettings, updates.FpskdSettings],
    "The transformer, KGPATLS and CDHRM": [models.TransformerSettings, models.KgpatlsSettings, models.CdhrmSettings],
}
INTRODUCTION = """<!-- Written by `python docs/write_settings.py` from pipeline/settings. -->
# Settings

A setting comes from the first of these that has it:

| Source | Example |
|---|---|
| A flag | `--window 15m`, or `--set window=15m` for any setting |
| The environment | `FRESHREC_WINDOW=15m` |
| `freshrec.toml`, or the file given by `--config` or `FRESHREC_CONFIG` | `window = "15m"` |

In Python they are keywords: `Freshrec(window="15m")`. An unknown name is refused. A duration is a number and
one of `ms`, `s`, `m`, `h`, `d` and `w`. Keys, passwords and the store's URL are never stored, and no password
is logged.

The settings under Learning and after it belong to the store. A refresh keeps those that the live version was made
with, unless you give another value, and `freshrec status` shows those that differ from the defaults. The value
`default` resets one: `freshrec refresh --set dimension=default`.

A version cannot go on learning once a setting marked ↻ has changed, so the next refresh rebuilds it from the
stored events while the old one serves.
"""


def render() -> str:
    settings, lines = Settings.model_construct(), [INTRODUCTION]
    defaults = settings.model_dump(mode="json") | {"db": settings.db.get_secret_value()}
    names = {title: [name for group in groups for name in get_annotations(group)] for title, groups in SECTIONS.items()}
    if unlisted := set(Settings.model_fields).difference(*names.values()):
        raise SystemExit(f"Add the group of {', '.join(unlisted)} to SECTIONS.")
    for title in SECTIONS:
        lines += [f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        for name in names[title]:
            field = Settings.model_fields[name]
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            meaning = f"{field.description} One of {_code(*choices)}." if choices else field.description
            default = "" if defaults[name] in (None, {}) else _code(defaults[name])
            lines.append(f"| `{name}`{' ↻' * (name in Settings.forcing_a_rebuild())} | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def _code(*values: object) -> str:
    return ", ".join(f"`{str(value).lower() if isinstance(value, bool) else value}`" for value in values)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
