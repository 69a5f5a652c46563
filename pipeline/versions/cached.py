"""Loading a large version or catalogue through the disk cache: a file of an earlier state, then what has changed since.

The files hold only what is stored for all users. They are made before any newer event is folded in.
"""

from collections.abc import Iterator
from functools import partial

from sqlalchemy import Connection

from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.data.tables import Piece, from_json_array, to_json_array
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.learning import recorded_settings
from freshrec.pipeline.settings.operating import DiskCacheSettings
from freshrec.pipeline.store.catalogue import read_items
from freshrec.pipeline.store.ledger import STAMPS_KEPT, Ledger, read_ledger
from freshrec.pipeline.store.versions import Checkpoint, Version, live_version
from freshrec.pipeline.versions import checkpoints
from freshrec.pipeline.versions.disk_cache import DiskCache
from freshrec.pipeline.versions.loaded import LoadedVersion

_CHECKPOINT = "checkpoint"
# A file is made anew once this share of it has changed. Amortised, the bytes written then follow the change.
_CHANGED_SHARE = 1 / 16


def load_version(conn: Connection, version: Version, settings: Settings) -> LoadedVersion:
    """What `LoadedVersion.load` gives. The tables of a large one share their memory with other processes."""
    cache = DiskCache(settings, read_ledger(conn).erasure_key, "version")
    if not cache.wants(version.checkpoint.snapshot_size):
        return LoadedVersion.load(conn, version, settings)
    return _caught_up(conn, version, _mapped_or_made(conn, version, settings, cache))


def is_outgrown(mapped: Checkpoint, version: Version) -> bool:
    """Whether so much has changed since the file of an earlier link of its chain that a version gets a new one."""
    return version.checkpoint.deltas_size - mapped.deltas_size > _CHANGED_SHARE * mapped.snapshot_size


def load_catalogue(conn: Connection, ledger: Ledger, settings: DiskCacheSettings) -> Catalogue:
    """The whole catalogue as of the ledger."""
    cache = DiskCache(settings, ledger.erasure_key, "catalogue")
    revision, whole = ledger.revision, ledger.whole_catalogue
    if old := cache.read(_catalogue_keys(ledger), Catalogue.from_image):
        if old.revision == revision:
            return old
        if len(changed := read_items(conn, old.revision)) <= _CHANGED_SHARE * len(old.items):
            return old.updated(changed, revision, whole=whole)
    catalogue = Catalogue().updated(read_items(conn), revision, whole=whole)
    if ledger.stamp(revision) and cache.wants(int(catalogue.items.estimated_size())):
        with cache.taking_turns():
            cache.write(next(_catalogue_keys(ledger)), catalogue.image())
    return catalogue


def fill_cache(conn: Connection, settings: Settings) -> None:
    """Leave the files by which the next process on this machine starts quickly. A small store needs none."""
    version, ledger = live_version(conn), read_ledger(conn)
    cache = DiskCache(settings, ledger.erasure_key, "version")
    if version is None or not cache.wants(version.checkpoint.snapshot_size):
        return
    if not _has_recent(cache, version) and cache.can_write():
        _mapped_or_made(conn, version, settings, cache)
        load_catalogue(conn, ledger, settings)


def _mapped_or_made(conn: Connection, version: Version, settings: Settings, cache: DiskCache) -> LoadedVersion:
    """The version, or a mapped link of its chain that is not far behind."""

    def find() -> LoadedVersion | None:
        return cache.read(_version_keys(version), partial(_from_image, version, settings))

    if _has_recent(cache, version) and (loaded := find()):
        return loaded
    with cache.taking_turns():
        # Another process may have made the file while this one waited.
        if (loaded := find()) and loaded.mapped and not is_outgrown(loaded.mapped, version):
            return loaded
        loaded = _caught_up(conn, version, loaded) if loaded else LoadedVersion.load(conn, version, settings)
        loaded.mapped = None
        image = loaded.image() | {_CHECKPOINT: to_json_array(version.checkpoint)}
        written = cache.write(next(_version_keys(version)), image)
    return (find() if written else None) or loaded


def _has_recent(cache: DiskCache, version: Version) -> bool:
    mapped = cache.read(_version_keys(version), _checkpoint_of)
    return mapped is not None and not is_outgrown(mapped, version)


def _caught_up(conn: Connection, version: Version, loaded: LoadedVersion) -> LoadedVersion:
    if loaded.mapped:
        loaded.move_to(version, checkpoints.unpack(conn, version, loaded.parts, len(loaded.mapped.chain)))
    return loaded


def _from_image(version: Version, settings: Settings, image: Piece) -> LoadedVersion:
    loaded = LoadedVersion(recorded_settings(version.settings), settings)
    loaded.restore({key: array for key, array in image.items() if key != _CHECKPOINT}, _checkpoint_of(image))
    return loaded


def _checkpoint_of(image: Piece) -> Checkpoint:
    return Checkpoint(**from_json_array(image[_CHECKPOINT]))


def _version_keys(version: Version) -> Iterator[object]:
    """Newest first. The checksums tell apart the versions that a restored backup gives the same number."""
    checkpoint = version.checkpoint
    for length in range(len(checkpoint.chain), 0, -1):
        yield checkpoint.format, version.settings["model"], checkpoint.chain[:length]


def _catalogue_keys(ledger: Ledger) -> Iterator[object]:
    """Newest first. A revision without a stamp could be that of another copy of the store, so it has no key."""
    for revision in range(ledger.revision, ledger.revision - STAMPS_KEPT, -1):
        if stamp := ledger.stamp(revision):
            yield revision, stamp
