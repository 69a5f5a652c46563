"""The tables that hold versions. `schema` adds those for events and tasks to the same metadata."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
)

metadata = MetaData()

# One row. `fence` is raised by every refresh, promote, rollback and forget; a refresh commits only if
# it is still what it was at the start.
live = Table(
    "live",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("fence", BigInteger, nullable=False),
    Column("version", Integer),
    Column("newest", Integer, nullable=False),
    Column("held", Boolean, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("created_at", BigInteger, nullable=False),
    Column("record", JSON, nullable=False),
)

chunks = Table(
    "chunks",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# `root` is the version, trained from nothing, that this row's version descends from.
memories = Table(
    "memories",
    metadata,
    Column("user_id", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("root", Integer, nullable=False),
    Column("last_seen", BigInteger, nullable=False),
    Column("timeline", LargeBinary, nullable=False),
    Column("interests", LargeBinary, nullable=False),
    Column("timeline_format", SmallInteger, nullable=False),
    Column("memory_format", SmallInteger, nullable=False),
    Index("memories_by_version", "version"),
    Index("memories_by_last_seen", "last_seen"),
)

# Pointers into a user's timeline: past examples to learn from again.
exemplars = Table(
    "exemplars",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("user_id", Text, primary_key=True),
    Column("timestamps", LargeBinary, nullable=False),
)

# Events that an operator has left out. A null user is everyone; a null time is no limit.
# `added_at` and `cleared_at` are values of the fence, which tell whether a version was made with the exclusion.
exclusions = Table(
    "exclusions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("user_id", Text),
    Column("start", BigInteger),
    Column("end", BigInteger),
    Column("added_at", BigInteger, nullable=False, server_default="0"),
    Column("cleared_at", BigInteger),
)
