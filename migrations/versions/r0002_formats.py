"""Give every stored format a version, put each event's type into the timelines, and name the blend's features."""

from alembic import op

from freshrec.migrations.format1 import checkpoints, timelines

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # A refresh that the older release has begun must not commit.
    op.execute("UPDATE live SET fence = fence + 1 WHERE newest > 0")
    op.rename_table("sources", "senders")
    timelines.convert(checkpoints.convert(op.get_bind()))
