"""Reading the store's URL, as libpq, hosting services and other tools write it. No message quotes a password."""

import re
from urllib.parse import unquote

import sqlalchemy as sa

from freshrec.pipeline.errors import FreshrecError

_REMEDY = "Write it as sqlite:///freshrec.db or postgresql://user:password@host/database"
_SEVERAL_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^:/]*(?::[^@]*)?@)?+)([^/?@]*,[^/?@]*)([/?].*)?")
_AT_IN_PASSWORD = re.compile(r"[\w+]+://[^:/]*:[^@]*@[^/]*@")
_HOST_AND_PORT = re.compile(r"(?:\[(.+)\]|([^:]+))(?::(\d+))?")
# These tune Prisma's pool, or tell Supabase who is calling. libpq would refuse them.
_FOR_OTHER_CLIENTS = ("pgbouncer", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size", "supa")


def read_url(text: str) -> sa.URL:
    try:
        url = _parse(text)
    except sa.exc.ArgumentError, ValueError:
        raise FreshrecError(f"The store's URL cannot be read. {_REMEDY}.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg2").difference_update_query(_FOR_OTHER_CLIENTS)
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise FreshrecError(f"The store must be a SQLite file or a Postgres database. {_REMEDY}.")
    return url


def _parse(text: str) -> sa.URL:
    """SQLAlchemy takes several hosts only in the query, so move them there."""
    several = _SEVERAL_HOSTS.fullmatch(text)
    url = sa.make_url(several.expand(r"\1\3") if several else text)
    if _AT_IN_PASSWORD.match(text) or "@" in f"{url.host}{url.database if url.host or several else ''}":
        # The rest of the password would be taken for the host, and shown in messages.
        raise FreshrecError("The store's URL has a second @. Write an @ in a password as %40.")
    if not several:
        return url
    hosts, ports = zip(*map(_host_and_port, several[2].split(",")), strict=True)
    return url.update_query_dict({"host": ",".join(hosts)} | ({"port": ",".join(ports)} if any(ports) else {}))


def _host_and_port(text: str) -> tuple[str, str]:
    if not (found := _HOST_AND_PORT.fullmatch(text)):
        raise ValueError
    return unquote(found[1] or found[2]), found[3] or ""


def shown(url: sa.URL) -> str:
    """The URL for a message: no password, and none of the options, which may hold one."""
    host = url.host or ",".join(url.normalized_query.get("host", ())) or None
    return url.set(drivername=url.get_backend_name(), host=host, query={}).render_as_string()
