"""Commands that take data in, or show what was taken in."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer
lazy import polars as pl

import freshrec
from freshrec.cli.app import KAFKA, READING, Files, Json, command
from freshrec.cli.output import say, show, show_json, show_table
from freshrec.formatting import when
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.progress import track
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.reading import InterestSettings
from freshrec.pipeline.settings.units import format_moment
lazy from freshrec import consumers
lazy from freshrec.inputs import event_chunks, item_chunks
lazy from freshrec.pipeline.data.schemas import NO_COLUMNS, ParsedTable
lazy from freshrec.pipeline.ingestion.ingest import Counts
lazy from freshrec.pipeline.ingestion.interest import interest
lazy from freshrec.pipeline.ingestion.loading import Loaded, LoadedItems
lazy from freshrec.pipeline.store.needs import catalogue_coverage, has_items
lazy from freshrec.pipeline.store.versions import live_version
lazy from freshrec.producers.files import describe
lazy from freshrec.producers.publish import publish, publish_items
lazy from freshrec.producers.sources import open_all

PANEL = "Data"
_REJECTS_SHOWN = 3
_LOW_COVERAGE = 0.5


@command(PANEL, *READING)
def ingest(
    settings: Settings,
    files: Files,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be read.")] = False,
    as_json: Json = False,
) -> None:
    """Store the events of log files. Sending one twice stores it once."""
    if dry_run:
        _describe(settings, files, as_json)
        return
    types: Counter[str] = Counter()
    with freshrec.Freshrec(settings) as rec:
        counts = rec.ingest(*files, types=types)
        if as_json:
            show_json(counts)
        else:
            show(summary(counts))
        if set(types) - {""}:
            with rec.store.read() as conn:
                live = live_version(conn)
            say(f"Types: {_types(settings.over(live.settings if live else {}), dict(types.most_common(20)))}")
        report_rejects(rec, counts.rejected, counts.accepted + counts.duplicates)
        _say_coverage(rec)


@command(PANEL, "columns", "time_format", "time_zone", "encoding", "sheet", "category_separator")
def items(
    settings: Settings,
    file: Path,
    replace: Annotated[
        bool, typer.Option("--replace", help="The file is the whole catalogue. From now on, serve only its items.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace even if the file has rejects, or lacks over half of the items.")
    ] = False,
    replace_vectors: Annotated[
        bool, typer.Option("--replace-vectors", help="Keep only this file's vectors, which may have a new length.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Load or update the catalogue. Every column is kept: title, categories, hidden, vector, and any attributes."""
    with freshrec.Freshrec(settings) as rec:
        loaded = rec.items(file, replace=replace, force=force, replace_vectors=replace_vectors)
        _report_table(rec, loaded, "items", as_json, _kept_columns(loaded))
        _say_coverage(rec)


@command(PANEL, "columns", "encoding", "sheet")
def graph(settings: Settings, file: Path, as_json: Json = False) -> None:
    """Add (head, relation, tail) triples to the knowledge graph."""
    with freshrec.Freshrec(settings) as rec:
        _report_table(rec, rec.graph(file), "triples", as_json)


@command(PANEL, *KAFKA, "items_topic", *READING, "category_separator")
def produce(
    settings: Settings,
    files: Annotated[list[Path] | None, typer.Argument(help="Logs of events, in any format of `ingest`.")] = None,
    catalogue: Annotated[Path | None, typer.Option("--items", help="A file of items, to go to --items-topic.")] = None,
    speed: Annotated[
        float | None, typer.Option(min=1e-6, help="Pace the events at this multiple of real time.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Publish log files to Kafka, keyed by user, and before them a file of items, keyed by item."""
    if not files and not catalogue:
        raise FreshrecError("Give a log of events, or a file of items with --items.")
    if speed and not files:
        raise FreshrecError("--speed paces events, and there is no log of them. Leave it out.")
    events, sent, lines = event_chunks(files or [], settings), {}, []
    if catalogue:
        chunks = _saying_rejects(item_chunks(catalogue, settings, NO_COLUMNS))
        sent["published_items"] = publish_items(track(chunks, "Publishing"), settings)
        lines.append(f"Published {sent['published_items']:,} items to {settings.items_topic}.")
    if files:
        sent["published"] = publish(track(events, "Publishing"), settings, speed)
        lines.append(f"Published {sent['published']:,} events to {settings.topics[0]}.")
    if as_json:
        show_json(sent)
    else:
        show("\n".join(lines))
    if not all(sent.values()):
        raise typer.Exit(1)


def _saying_rejects(chunks: Iterable[ParsedTable]) -> Iterator[ParsedTable]:
    """No store will hear of a row that is not published, so name the first few here."""
    rejected = 0
    for chunk in chunks:
        for origin, reason in chunk.rejects.select("origin", "reason").head(max(0, _REJECTS_SHOWN - rejected)).rows():
            say(f"  {origin}: {reason}")
        rejected += len(chunk.rejects)
        yield chunk
    if rejected:
        say(f"Rows of items that were rejected, and not published: {rejected:,}.")


@command(PANEL)
def merge(settings: Settings, visitor: str, user: str, as_json: Json = False) -> None:
    """Give a user the events that they had as a visitor, before they logged in."""
    with freshrec.Freshrec(settings) as rec:
        moved = rec.merge(visitor, user)
    if as_json:
        show_json({"events": moved})
    else:
        show(f"Moved {moved:,} events from {visitor} to {user}.")


@command(PANEL)
def history(
    settings: Settings,
    user: str,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the newest events.")] = None,
    as_json: Json = False,
) -> None:
    """Show a user's events, oldest first."""
    with freshrec.Freshrec(settings) as rec:
        events = rec.history(user, limit)
    if as_json:
        return show_json([event | {"timestamp": format_moment(event["timestamp"])} for event in events])
    if not events:
        return say(f"User {user!r} has no events.")
    extra = [name for name in ("event_type", "rating", "domain", "session_id") if any(event[name] for event in events)]
    rows = ([when(e["timestamp"]), e["item_id"], *(str(e[name] or "") for name in extra)] for e in events)
    return show_table(["time (UTC)", "item_id", *extra], rows)


@command(PANEL)
def rejects(settings: Settings, limit: Annotated[int, typer.Option(min=1)] = 100, as_json: Json = False) -> None:
    """Show the input that could not be stored, newest first."""
    with freshrec.Freshrec(settings) as rec:
        found = rec.rejects(limit)
    if as_json:
        show_json(found)
    elif found:
        show_table(["origin", "reason", "input"], ([one.origin, one.reason, (one.raw or "")[:120]] for one in found))
    else:
        show("No rejects.")


@command(PANEL, *KAFKA, "items_topic", "schema_registry", *READING)
def reread(settings: Settings, as_json: Json = False) -> None:
    """Read the rejected records from Kafka again, once the setting that rejected them is corrected."""
    with freshrec.Freshrec(settings) as rec:
        done = consumers.reread(rec.store, settings)
    if as_json:
        return show_json(done)
    show(summary(done.events))
    if settings.items_topic:
        show(f"{done.items.accepted:,} catalogue changes applied, {done.items.rejected:,} rejected.")
    if done.unavailable:
        show(f"{done.unavailable:,} rejects stay: Kafka no longer has their records, or their partition has no leader.")
    return None


def summary(counts: Counts) -> str:
    return f"{counts.accepted:,} events accepted, {counts.duplicates:,} duplicates, {counts.rejected:,} rejected."


def report_rejects(rec: freshrec.Freshrec, rejected: int, kept: int) -> None:
    """Show the first few, and exit with 1 if nothing else was in the input."""
    if rejected:
        for reject in rec.rejects(min(rejected, _REJECTS_SHOWN)):
            say(f"  {reject.origin}: {reject.reason}")
        say("`freshrec rejects` lists them all." if kept else "Every row was rejected. `freshrec rejects` lists them.")
        if not kept:
            raise typer.Exit(1)


def _say_coverage(rec: freshrec.Freshrec) -> None:
    with rec.store.read() as conn:
        share = catalogue_coverage(conn) if has_items(conn) else None
    if share is not None:
        advice = " Check that both use the same ids; --columns item=… chooses them." if share < _LOW_COVERAGE else ""
        say(f"The catalogue covers {math.floor(1000 * share) / 10:g}% of the newest events.{advice}")


def _report_table(rec: freshrec.Freshrec, loaded: Loaded, noun: str, as_json: bool, more: Iterable[str] = ()) -> None:
    if as_json:
        show_json(loaded)
    else:
        show(f"{loaded.accepted:,} {noun} accepted ({loaded.changed:,} new or changed), {loaded.rejected:,} rejected.")
        for line in more:
            show(line)
    report_rejects(rec, loaded.rejected, loaded.accepted)


def _kept_columns(loaded: LoadedItems) -> Iterator[str]:
    if loaded.attributes:
        yield "Attributes: " + ", ".join(f"{name} ({kind})" for name, kind in loaded.attributes.items())
    if loaded.vector_length:
        yield f"Vectors: {loaded.vector_length:,} numbers each"
    yield from loaded.notes


def _types(settings: InterestSettings, counts: dict[str, int]) -> str:
    weights = (
        pl.DataFrame({"event_type": list(counts)})
        .with_columns(rating=pl.lit(None, pl.Float64))
        .select(interest(settings))
    )
    return ", ".join(
        f"{name or '(none)'} {count:,} ({f'weight {weight:g}' if weight else 'not interest'})"
        for (name, count), weight in zip(counts.items(), weights.to_series(), strict=True)
    )


def _describe(settings: Settings, files: list[Path], as_json: bool) -> None:
    summaries = open_all(lambda file: (file, describe(file, settings)), files)
    for file, read in summaries:
        if as_json:
            show_json(read)
            continue
        show(f"{file}: {read.format}, {read.events:,} events, {read.rejected:,} rejected. Nothing was stored.")
        show("  columns: " + ", ".join(f"{field} = {column}" for field, column in read.columns.items()))
        if read.events:
            show(f"  time: {when(read.first_time)} to {when(read.last_time)} UTC")
            show(f"  types: {_types(settings, read.types)}")
            show("  top items: " + ", ".join(f"{item} ({count:,})" for item, count in read.top_items.items()))
        for origin, reason, _ in read.first_rejects:
            show(f"  {origin}: {reason}")
    if any(read.rejected and not read.events for _, read in summaries):
        raise typer.Exit(1)
