"""The numbering of items and domains, which all three parts of a version share."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.tables import Tables


class Vocabularies:
    def __init__(self) -> None:
        self.tables = Tables()
        self.items, self.domains = self.tables.vocabulary("items"), self.tables.vocabulary("domains")
        self.freed_at = self.tables.rows("items.freed_at", (), np.int32)
        """The version that last freed each item row. In a timeline stored before it, that row meant another item."""

    def free_items(self, rows: Array, version: int) -> None:
        """Zero these rows in every table, and let new items take them."""
        self.items.free(rows)
        self.freed_at.write(rows, version)
