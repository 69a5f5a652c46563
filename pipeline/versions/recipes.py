"""A recipe is a model with an update method. Not every pair fits, nor every model every store."""

from sqlalchemy import Connection

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.models import MODELS
from freshrec.pipeline.ranking.scorers import SCORERS
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.learning import LearningSettings, RecipeSettings, recorded_settings
from freshrec.pipeline.store.needs import has_graph, lacks_domains
from freshrec.pipeline.store.versions import Version, live_version
from freshrec.pipeline.updates import UPDATES


def settle_recipe(conn: Connection, settings: LearningSettings) -> LearningSettings:
    """The learning settings alone, with the store's own for all that were not given."""
    live = live_version(conn)
    check_pair(settled := settings.over(live.settings if live else {}))
    return settled


def check_names(settings: RecipeSettings) -> None:
    for kind, name, known in (("model", settings.model, MODELS), ("update", settings.update, UPDATES)):
        if name not in known:
            raise FreshrecError(f"There is no {kind} {name!r}. Give --{kind} one of {', '.join(known)}.")


def check_pair(settings: RecipeSettings) -> None:
    check_names(settings)
    offers = MODELS[settings.model].offers
    if missing := UPDATES[settings.update].needs - offers:
        fitting = ", ".join(name for name, method in UPDATES.items() if method.needs <= offers)
        raise FreshrecError(
            f"The update method {settings.update} needs {' and '.join(sorted(missing))}, which the model "
            f"{settings.model} does not offer. Give --update one of {fitting}."
        )


def check_graph(conn: Connection, settings: RecipeSettings) -> None:
    if "graph" in MODELS[settings.model].needs and not has_graph(conn):
        raise FreshrecError(
            f"The model {settings.model} needs a knowledge graph. Load one with `freshrec graph FILE`, "
            "or give --graph FILE to replay or backtest."
        )


def check_needs(conn: Connection, settings: RecipeSettings) -> None:
    """Refuse a model that the store cannot feed."""
    check_graph(conn, settings)
    if "domains" in MODELS[settings.model].needs and lacks_domains(conn):
        raise FreshrecError(
            f"The model {settings.model} needs each event's domain. Add a `domain` column, "
            "or name it with --columns domain=NAME."
        )


def must_rebuild(version: Version, settings: LearningSettings) -> bool:
    recorded = recorded_settings(version.settings)
    return any(getattr(recorded, name) != getattr(settings, name) for name in LearningSettings.forcing_a_rebuild())


def parse_recipe(text: str, settings: Settings) -> Settings:
    """Read words joined by `+`: a model, an update method, `alone`, `no-model`, or any `setting=value`."""
    words = {name: ("model", name) for name in MODELS} | {name: ("update", name) for name in UPDATES}
    words |= {scorer.word: ("ranker", name) for name, scorer in SCORERS.items() if scorer.word}
    changes = {}
    for word in (word.strip() for word in text.split("+")):
        key, is_setting, value = word.partition("=")
        if not is_setting and word.lower() not in words:
            known = ", ".join(words)
            raise FreshrecError(f"Cannot read the recipe {text!r}. Join with + any of {known}, or setting=value.")
        key, value = (key.strip(), value.strip()) if is_setting else words[word.lower()]
        changes[key] = value
    return settings.replace(**changes)
