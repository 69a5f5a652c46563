"""A version in memory. Only a refresh and a view hold one; the code that they call takes the parts that it uses."""

from collections.abc import Iterable

import numpy as np
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import unique
from freshrec.pipeline.data.tables import Piece, Tables
from freshrec.pipeline.data.vocabularies import Vocabularies
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.scorers import SCORERS
from freshrec.pipeline.settings.learning import LearningSettings, recorded_settings
from freshrec.pipeline.settings.operating import DeviceSettings
from freshrec.pipeline.signals.counts import Signals
from freshrec.pipeline.store.versions import Checkpoint, Version
from freshrec.pipeline.versions import checkpoints
from freshrec.pipeline.versions.users import TimelineReader
from freshrec.pipeline.versions.weights import Weights

_REVISION = "signals/whole/content.revision"
_INDEX = "index"


class LoadedVersion:
    """The three parts of a version: `users`, `signals` and `weights`. With no `version` it is untrained."""

    def __init__(self, settings: LearningSettings, hardware: DeviceSettings) -> None:
        self.version: Version | None = None
        self.mapped: Checkpoint | None = None
        """That of the file in the disk cache that its tables are mapped from, if they are."""
        self.vocabularies = Vocabularies()
        shared = self.vocabularies.tables
        self.signals = Signals(Tables(shared), settings)
        self.weights = Weights(Tables(shared), settings, hardware)
        self.parts = {"vocabularies": shared, "signals": self.signals.tables, "weights": self.weights.tables}
        self.use(settings)
        self.settle(None)

    @classmethod
    def load(cls, conn: Connection, version: Version, hardware: DeviceSettings) -> LoadedVersion:
        loaded = cls(recorded_settings(version.settings), hardware)
        loaded.move_to(version, checkpoints.unpack(conn, version, loaded.parts))
        return loaded

    def image(self) -> Piece:
        """The tables and the index as they lie in memory."""
        image = {f"{part}/{key}": one for part, tables in self.parts.items() for key, one in tables.image().items()}
        return image | {_INDEX: self.weights.index.image()}

    def restore(self, image: Piece, checkpoint: Checkpoint) -> None:
        """Fill an untrained one from the image of a checkpoint. It can be used after a `move_to` from there."""
        # The shared vocabularies come last, or they would make room in tables that are about to be replaced.
        for part, tables in reversed(self.parts.items()):
            tables.restore(checkpoints.of_part(image, part))
        self.weights.index.restore(image[_INDEX])
        self.mapped = checkpoint
        self.settle(None)

    @property
    def users(self) -> TimelineReader:
        return TimelineReader(self.version, self.vocabularies, self.settings, self.settings.dimension)

    def use(self, settings: LearningSettings) -> None:
        """Rank and learn by these settings. None that forces a rebuild may differ from the weights' own."""
        self.settings = self.weights.model.settings = self.signals.settings = settings
        weights = self.weights
        # A migrated version has no blend for carts until its next refresh.
        blends = weights.blend, weights.cart_blend if weights.cart_blend.features else weights.blend
        scorer, cart_scorer = (SCORERS[settings.ranker](weights.model, blend, weights.sources) for blend in blends)
        self.ranker = Ranker(self.signals, scorer, weights.index, cart_scorer)

    def is_behind(self, version: Version) -> bool:
        """Whether this is a link of the version's chain, so that deltas alone can move it there."""
        return self.version is not None and self.version.checkpoint.chain[-1] in version.checkpoint.chain

    def read_deltas(self, conn: Connection, version: Version) -> list[Piece]:
        """What `move_to` needs to reach a version that this one is behind."""
        assert self.version is not None
        return list(checkpoints.unpack(conn, version, self.parts, len(self.version.checkpoint.chain)))

    def revision_after(self, pieces: list[Piece]) -> int:
        """The revision of the catalogue that the content will have after a move by these pieces."""
        stored = [piece[_REVISION] for piece in pieces if _REVISION in piece]
        return int(stored[-1][0]) if stored else self._revision

    def move_to(self, version: Version, pieces: Iterable[Piece]) -> list[int]:
        """Drop what has changed since `settle`, and take in the rest of the version's chain.

        Returns the item rows that may have another name now.
        """
        renamed = self.vocabularies.items.changed()
        moved = [self.weights.model.items.vectors.changed()]
        for tables in self.parts.values():
            tables.revert()
        for piece in pieces:
            checkpoints.apply(self.parts, piece)
            moved.append(piece.get("weights/rows/model.items", moved[0][:0]))
        try:
            self.weights.load_dense()
        except RuntimeError as error:
            raise checkpoints.mismatch(version, "a tensor has another shape") from error
        self.weights.index.update(unique(np.concatenate(moved)))
        self.use(recorded_settings(version.settings))
        renamed += self.vocabularies.items.changed()
        self.settle(version)
        return renamed

    def revert_weights(self, settings: LearningSettings) -> None:
        """Undo the training since `settle`, and keep what has been counted."""
        moved = self.weights.model.items.vectors.changed()
        self.weights.tables.revert()
        self.weights.load_dense()
        self.weights.index.update(moved)
        self.use(settings)

    def settle(self, version: Version | None) -> None:
        """Take the present contents to be this stored version."""
        self.version, self._revision = version, self.signals.content.revision
        for tables in self.parts.values():
            tables.settle()
