"""The knowledge graph as a fixed number of sampled neighbours for each entity."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, distinct, draw, hash_text, rank_in_run
from freshrec.pipeline.data.tables import Tables, Vocabulary


class Graph:
    """An item is the entity of the same name. Entity 0 has no neighbours, and stands for the unknown."""

    def __init__(self, tables: Tables, neighbours: int) -> None:
        self.items, self.entities = tables.vocabulary("items"), tables.vocabulary("entities")
        self.relations = tables.vocabulary("relations")
        # Relation, tail and lot of each edge; zeros where there is none.
        self.edges = tables.rows("graph.edges", (neighbours, 3), np.int32, of="entities")

    def entities_of(self, items: Array) -> Array:
        """By name, since an item's row may be given out after its triples came, or be given out again."""
        rows, inverse = distinct(items, len(self.items))
        names = self.items.names
        return self.entities.find([names[row] for row in rows.tolist()]).take(inverse)

    def neighbours(self, entities: Array) -> tuple[Array, Array, Array]:
        """The distinct edges' relations [P] and tails [P], and each entity's places [..., N] among them."""
        rows, inverse = distinct(entities, len(self.entities))
        edges = self.edges.data.take(rows, 0).astype(np.int64)
        pairs, places = np.unique(edges[..., 0] << 32 | edges[..., 1], return_inverse=True)
        return pairs >> 32, pairs & 0xFFFFFFFF, places.reshape(edges.shape[:2]).take(inverse, 0)

    def extend(self, heads: list[str], relations: list[str], tails: list[str]) -> None:
        """Add each triple in both directions, and sample again for the entities that it touches.

        An entity keeps one edge of each relation before a second of any, or a film would be all actors.
        Lots come from the names, so the sample is the same in whatever instalments the graph arrives.
        """
        head, head_hash = _rows(self.entities, heads + tails)
        tail, tail_hash = np.roll(head, len(heads)), np.roll(head_hash, len(heads))
        relation, relation_hash = _rows(
            self.relations, [f"{direction}{name}" for direction in "><" for name in relations]
        )
        lot = (draw(head_hash, relation_hash, tail_hash) * 2**31).astype(np.int64)
        touched, width = np.unique(head), self.edges.data.shape[1]
        old = np.column_stack([touched.repeat(width), self.edges.data[touched].reshape(-1, 3)])
        edges = np.vstack([old[old[:, 1] > 0], np.column_stack([head, relation, tail, lot])])
        edges = edges[np.lexsort((edges[:, 3], edges[:, 1], edges[:, 0]))]
        turn = rank_in_run(edges[:, 0] << 32 | edges[:, 1])
        edges = edges[np.lexsort((edges[:, 3], turn, edges[:, 0]))]
        slot = rank_in_run(edges[:, 0])
        kept, sample = edges[slot < width], np.zeros((len(touched), width, 3), np.int32)
        sample[np.searchsorted(touched, kept[:, 0]), slot[slot < width]] = kept[:, 1:]
        self.edges.write(touched, sample)


def _rows(vocabulary: Vocabulary, names: list[str]) -> tuple[Array, Array]:
    """The row and the hash of each name."""
    vocabulary.add(list(dict.fromkeys(names)))
    return vocabulary.find(names), hash_text(names)
