"""Requests read users' rows by key, which Postgres does quickly only once it has statistics of their table."""

from tests.shops import learn_shop


def test_postgres_has_statistics_of_users_rows_as_soon_as_a_version_is_live(postgres_url):
    with learn_shop(postgres_url, queries=5) as rec, rec.store.read() as conn:
        query = "SELECT last_analyze IS NOT NULL FROM pg_stat_user_tables WHERE relname = 'memories'"
        assert conn.exec_driver_sql(query).scalar_one()
