"""Alembic migrations, which `freshrec migrate` runs."""
