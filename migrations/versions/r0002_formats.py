"""Give every stored format a version, put each event's type into the timelines, and name the blend's features.

Also add what tells how services and senders are doing, when an exclusion was in force, items' attributes
and vectors, what a catalogue needs to be replaced or read from Kafka, merges of visitors into users, and the
log of lists with its figures and experiments.
"""

import sqlalchemy as sa
from alembic import op

from freshrec.migrations.format1 import checkpoints, records, timelines

revision = "0002"
down_revision = "0001"

_Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    # A refresh that the older release has begun must not commit.
    op.execute("UPDATE live SET fence = fence + 1 WHERE newest > 0")
    op.rename_table("sources", "senders")
    for table, names in {
        "senders": ("read_at", "level_at", "lead_time"),
        "ledger": ("files_batch",),
        "exclusions": ("cleared_at",),
    }.items():
        for name in names:
            op.add_column(table, sa.Column(name, sa.BigInteger()))
    op.add_column("ledger", sa.Column("revision_stamps", sa.LargeBinary()))
    op.add_column("exclusions", sa.Column("added_at", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_table(
        "services",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.BigInteger(), nullable=False),
        sa.Column("stopped", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("settings", sa.JSON(), nullable=False),
    )
    _add_attributes()
    _add_catalogue_changes()
    _add_merges()
    _add_lists()
    _add_figures()
    _add_experiments()
    _drop_holdouts()
    timelines.convert(checkpoints.convert(op.get_bind()))
    records.convert(op.get_bind())


def _add_attributes() -> None:
    op.add_column("items", sa.Column("attributes", sa.Text()))
    op.add_column("items", sa.Column("vector", sa.LargeBinary()))
    has_vector = sa.text("vector IS NOT NULL")
    op.create_index("items_with_vectors", "items", ["item_id"], sqlite_where=has_vector, postgresql_where=has_vector)
    op.create_table(
        "attributes",
        sa.Column("key", _Id, primary_key=True),
        sa.Column("name", _Id, nullable=False),
        sa.Column("counts", sa.JSON(), nullable=False),
        sa.Column("retyped", sa.BigInteger(), nullable=False),
    )


def _add_catalogue_changes() -> None:
    op.add_column("items", sa.Column("dropped", sa.Boolean()))
    for table, name in (("ledger", "whole_catalogue"), ("senders", "of_items")):
        op.add_column(table, sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))


def _add_merges() -> None:
    op.add_column("ledger", sa.Column("merged_until", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_table(
        "merges",
        sa.Column("until", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("visitor_id", _Id, nullable=False),
        sa.Column("user_id", _Id, nullable=False),
    )
    op.create_index("merges_by_visitor", "merges", ["visitor_id"])
    op.create_index("merges_by_user", "merges", ["user_id"])


def _add_lists() -> None:
    op.add_column("events", sa.Column("request_id", _Id))
    op.add_column("events", sa.Column("value", sa.Double()))
    given = sa.text("request_id IS NOT NULL")
    op.create_index("events_by_request", "events", ["request_id"], sqlite_where=given, postgresql_where=given)
    op.create_table(
        "lists",
        sa.Column("request_id", _Id, primary_key=True),
        sa.Column("user_id", _Id, nullable=False),
        sa.Column("timestamp", sa.BigInteger(), nullable=False),
        *(sa.Column(name, _Id, nullable=False) for name in ("shelf", "experiment", "arm")),
        sa.Column("version", sa.Integer()),
        sa.Column("items", sa.Text(), nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
    )
    op.create_index("lists_by_user", "lists", ["user_id", "timestamp"])
    op.create_index("lists_by_batch", "lists", ["batch"])
    _add_counters("list_ledger", "batch")
    op.create_table(
        "lost_lists", sa.Column("process", _Id, primary_key=True), sa.Column("lists", sa.BigInteger(), nullable=False)
    )


def _add_counters(name: str, *counters: str) -> None:
    table = op.create_table(
        name,
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        *(sa.Column(counter, sa.BigInteger(), nullable=False) for counter in counters),
    )
    op.bulk_insert(table, [{"id": 1} | dict.fromkeys(counters, 0)])


def _add_figures() -> None:
    _add_counters("counted", "list_batch", "event_batch", "merged_until")
    op.create_table(
        "attributions",
        sa.Column("user_id", _Id, primary_key=True),
        sa.Column("timestamp", sa.BigInteger(), primary_key=True),
        *(sa.Column(name, _Id, primary_key=True) for name in ("item_id", "event_type")),
        sa.Column("request_id", _Id, nullable=False),
        sa.Column("goal", sa.Integer(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
    )
    op.create_index("attributions_by_request", "attributions", ["request_id"])
    op.create_table(
        "shelf_days",
        *(sa.Column(name, _Id, primary_key=True) for name in ("experiment", "shelf", "arm")),
        sa.Column("day", sa.BigInteger(), primary_key=True),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("lists", "users", "clicked", "converted")),
        sa.Column("value", sa.Double(), nullable=False),
    )


def _add_experiments() -> None:
    op.create_table(
        "experiments",
        sa.Column("key", _Id, primary_key=True),
        *(sa.Column(name, _Id, nullable=False) for name in ("name", "shelf")),
        sa.Column("shares", sa.JSON(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("goal", sa.JSON(), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "enrolments",
        *(sa.Column(name, _Id, primary_key=True) for name in ("user_id", "experiment")),
        sa.Column("arm", _Id, nullable=False),
        sa.Column("timestamp", sa.BigInteger(), nullable=False),
        sa.Column("converted_at", sa.BigInteger()),
    )
    op.create_table(
        "experiment_hours",
        *(sa.Column(name, _Id, primary_key=True) for name in ("experiment", "arm")),
        sa.Column("hour", sa.BigInteger(), primary_key=True),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("users", "converted")),
    )


def _drop_holdouts() -> None:
    """The gate draws its held-out events from each window, so only the exemplars are kept."""
    op.rename_table("exemplars", "exemplars_1")
    op.create_table(
        "exemplars",
        sa.Column("version", sa.Integer(), primary_key=True),
        sa.Column("user_id", sa.Text(), primary_key=True),
        sa.Column("timestamps", sa.LargeBinary(), nullable=False),
    )
    op.execute("INSERT INTO exemplars SELECT version, user_id, timestamps FROM exemplars_1 WHERE NOT held_out")
    op.drop_table("exemplars_1")
