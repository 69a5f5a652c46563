"""Every table. Times are whole microseconds since the Unix epoch."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text, false, text

from freshrec.pipeline.store.version_tables import metadata as metadata

REVISION = 2
"""The number of the newest migration."""
REVISION_TABLE = "schema_revision"

# Ids are opaque, and comparing bytes is much cheaper than comparing by a locale's rules.
_Id = Text().with_variant(Text(collation="C"), "postgresql")
_HAS_VECTOR = text("vector IS NOT NULL")
_HAS_REQUEST = text("request_id IS NOT NULL")

# One row. Whoever changes events, tasks or the catalogue locks it first, so numbers commit in order.
ledger = Table(
    "ledger",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("batch", BigInteger, nullable=False),
    Column("events", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("pruned_before", BigInteger),
    Column("erased_until", BigInteger),
    Column("erasure_key", LargeBinary, nullable=False),
    Column("loading_until", BigInteger),
    Column("files_end", BigInteger),
    Column("files_newest", BigInteger),
    Column("files_batch", BigInteger),
    Column("revision_stamps", LargeBinary),
    Column("merged_until", BigInteger, nullable=False, server_default="0"),
    Column("whole_catalogue", Boolean, nullable=False, server_default=false()),
)

events = Table(
    "events",
    metadata,
    Column("user_id", _Id, primary_key=True),
    Column("timestamp", BigInteger, primary_key=True),
    Column("item_id", _Id, primary_key=True),
    Column("event_type", _Id, primary_key=True),
    Column("rating", Double),
    Column("domain", Text),
    Column("session_id", Text),
    Column("batch", BigInteger, nullable=False),
    Column("request_id", _Id),
    Column("value", Double),
    Index("events_by_time", "timestamp"),
    Index("events_by_batch", "batch"),
    Index("events_by_request", "request_id", sqlite_where=_HAS_REQUEST, postgresql_where=_HAS_REQUEST),
)

rejects = Table(
    "rejects",
    metadata,
    Column("digest", _Id, primary_key=True),
    Column("created_at", BigInteger, nullable=False),
    Column("position", Integer, nullable=False),
    Column("origin", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("raw", Text),
    Column("user_id", Text),
    Index("rejects_by_time", "created_at"),
)

erasures = Table(
    "erasures", metadata, Column("digest", _Id, primary_key=True), Column("until", BigInteger, nullable=False)
)

# The events that a visitor had at the time `until`, and that are stamped before it, are the user's.
merges = Table(
    "merges",
    metadata,
    Column("until", BigInteger, primary_key=True, autoincrement=False),
    Column("visitor_id", _Id, nullable=False),
    Column("user_id", _Id, nullable=False),
    Index("merges_by_visitor", "visitor_id"),
    Index("merges_by_user", "user_id"),
)

# A Kafka partition of events or of catalogue changes, or the posted events, whose topic is empty.
senders = Table(
    "senders",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("topic_id", Text),
    Column("offset", BigInteger, nullable=False),
    Column("lag", BigInteger, nullable=False),
    Column("event_time", BigInteger),
    Column("recent_times", LargeBinary, nullable=False),
    Column("active_at", BigInteger),
    Column("checked_at", BigInteger, nullable=False),
    Column("read_at", BigInteger),
    Column("level_at", BigInteger),
    Column("lead_time", BigInteger),
    Column("of_items", Boolean, nullable=False, server_default=false()),
)

# A row for each consumer, scheduler and server, which it renews while it runs.
services = Table(
    "services",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
    Column("stopped", Boolean, nullable=False),
    Column("error", Text),
    Column("settings", JSON, nullable=False),
)

gaps = Table(
    "gaps",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("noticed_at", BigInteger, primary_key=True),
    Column("expected", BigInteger, nullable=False),
    Column("resumed", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("start", BigInteger, nullable=False),
    Column("end", BigInteger, nullable=False),
    Column("batch", BigInteger, nullable=False),
    Column("events", BigInteger, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("retry_at", BigInteger),
    Column("set_aside", Boolean, nullable=False),
    Column("error", Text),
)

# A `dropped` item keeps an empty row, so that readers of later revisions learn that it has gone.
items = Table(
    "items",
    metadata,
    Column("item_id", _Id, primary_key=True),
    Column("title", Text),
    Column("categories", Text),
    Column("domain", Text),
    Column("hidden", Boolean),
    Column("available_from", BigInteger),
    Column("available_until", BigInteger),
    Column("revision", BigInteger, nullable=False),
    Column("attributes", Text),
    Column("vector", LargeBinary),
    Column("dropped", Boolean),
    Index("items_by_revision", "revision"),
    Index("items_with_vectors", "item_id", sqlite_where=_HAS_VECTOR, postgresql_where=_HAS_VECTOR),
)

# A row for each attribute that some item has. `retyped` is the revision at which its type last changed.
attributes = Table(
    "attributes",
    metadata,
    Column("key", _Id, primary_key=True),
    Column("name", _Id, nullable=False),
    Column("counts", JSON, nullable=False),
    Column("retyped", BigInteger, nullable=False),
)

triples = Table(
    "triples",
    metadata,
    Column("head", _Id, primary_key=True),
    Column("relation", _Id, primary_key=True),
    Column("tail", _Id, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Index("triples_by_revision", "revision"),
)

# The log of shelves' lists. An unknown user, or no experiment or arm, is empty text. `items` has one id a line.
lists = Table(
    "lists",
    metadata,
    Column("request_id", _Id, primary_key=True),
    Column("user_id", _Id, nullable=False),
    Column("timestamp", BigInteger, nullable=False),
    Column("shelf", _Id, nullable=False),
    Column("experiment", _Id, nullable=False),
    Column("arm", _Id, nullable=False),
    Column("version", Integer),
    Column("items", Text, nullable=False),
    Column("batch", BigInteger, nullable=False),
    Index("lists_by_user", "user_id", "timestamp"),
    Index("lists_by_batch", "batch"),
)

# One row, which is to `lists` what the ledger is to events. It is apart so that a long ingest holds up no list.
list_ledger = Table(
    "list_ledger",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("batch", BigInteger, nullable=False),
)

# How many lists each process has served and could not log.
lost_lists = Table(
    "lost_lists", metadata, Column("process", _Id, primary_key=True), Column("lists", BigInteger, nullable=False)
)

# One row: how far the tables below have followed the lists, the events and the merges. Their writers lock it first.
counted = Table(
    "counted",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("list_batch", BigInteger, nullable=False),
    Column("event_batch", BigInteger, nullable=False),
    Column("merged_until", BigInteger, nullable=False),
)

# The list that an event is attributed to. `request_id` is empty once a merge has parted the two.
attributions = Table(
    "attributions",
    metadata,
    Column("user_id", _Id, primary_key=True),
    Column("timestamp", BigInteger, primary_key=True),
    Column("item_id", _Id, primary_key=True),
    Column("event_type", _Id, primary_key=True),
    Column("request_id", _Id, nullable=False),
    Column("goal", Integer, nullable=False),
    Column("value", Double, nullable=False),
    Index("attributions_by_request", "request_id"),
)

# `clicked` and `converted` count the lists of that day that led to any interest, and to a goal event.
shelf_days = Table(
    "shelf_days",
    metadata,
    Column("experiment", _Id, primary_key=True),
    Column("shelf", _Id, primary_key=True),
    Column("arm", _Id, primary_key=True),
    Column("day", BigInteger, primary_key=True),
    Column("lists", BigInteger, nullable=False),
    Column("users", BigInteger, nullable=False),
    Column("clicked", BigInteger, nullable=False),
    Column("converted", BigInteger, nullable=False),
    Column("value", Double, nullable=False),
)

# `key` is the name with a digest of the arms, so an edited experiment is another row.
experiments = Table(
    "experiments",
    metadata,
    Column("key", _Id, primary_key=True),
    Column("name", _Id, nullable=False),
    Column("shelf", _Id, nullable=False),
    Column("shares", JSON, nullable=False),
    Column("description", Text, nullable=False),
    Column("goal", JSON, nullable=False),
    Column("started_at", BigInteger, nullable=False),
)

# A user's first list in an experiment, and their first goal event after it. These outlast the log's retention.
enrolments = Table(
    "enrolments",
    metadata,
    Column("user_id", _Id, primary_key=True),
    Column("experiment", _Id, primary_key=True),
    Column("arm", _Id, nullable=False),
    Column("timestamp", BigInteger, nullable=False),
    Column("converted_at", BigInteger),
)

# How many users were enrolled in each hour, and how many had their first goal event in it.
experiment_hours = Table(
    "experiment_hours",
    metadata,
    Column("experiment", _Id, primary_key=True),
    Column("arm", _Id, primary_key=True),
    Column("hour", BigInteger, primary_key=True),
    Column("users", BigInteger, nullable=False),
    Column("converted", BigInteger, nullable=False),
)
