"""An approximate index of item vectors, to reach the long tail of a large catalogue.

A version stores only the cells' centres. The lists of each cell follow from those and from the vectors, so every
replica builds the same ones, and a delta moves only the items that it changed.
"""

import os
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor
lazy import faiss

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.models.base import Model
from freshrec.pipeline.settings.learning import IndexSettings

_CENTRES = "index.centres"
_NO_CENTRES = np.zeros((0, 0), np.float16)
_SAMPLE_PER_CELL = 40
_PROBES = 8
_FOUND = 48
_ADDED_AT_ONCE = 65_536


class Index:
    """False until the catalogue is large enough to have one."""

    def __init__(self, tables: Tables, model: Model) -> None:
        self._whole, self._model = tables.whole, model
        self._whole[_CENTRES] = _NO_CENTRES
        self._centres: Array | None = None
        self._lists: Any = None
        self._image: Array | None = None
        """The bytes that the lists lie in, until the first change gives them memory of their own."""

    def __bool__(self) -> bool:
        return self._lists is not None

    def partition(self, settings: IndexSettings, rng: np.random.Generator) -> None:
        """Draw the cells anew, by spherical k-means on a sample."""
        model, rows = self._model, self._model.indexable_rows()
        self._whole[_CENTRES] = _NO_CENTRES
        if len(rows) > settings.index_above:
            cells = int(len(rows) ** 0.5)
            sample = model.items.vectors.data[rng.permutation(rows)[: _SAMPLE_PER_CELL * cells]]
            if np.isfinite(sample).all():  # The gate will refuse a diverged model, with its reason.
                _limit_threads()
                means: Any = faiss.Kmeans(sample.shape[1], cells, niter=8, spherical=True, min_points_per_centroid=1)
                means.train(sample)
                self._whole[_CENTRES] = means.centroids.astype(np.float16)
        self.update(rows[:0])

    def update(self, rows: Array) -> None:
        """The vectors of these distinct rows, or the centres, have changed."""
        centres, items = self._whole[_CENTRES], self._model.items
        if not len(centres):
            self._centres = self._lists = self._image = None
            return
        _limit_threads()
        if self._centres is None or not np.array_equal(centres, self._centres):
            self._centres, self._lists, rows = centres, self._empty(centres), self._model.indexable_rows()
            self._image = None
        elif len(rows):
            rows = rows.astype(np.int64)
            if self._image is not None:
                self._lists, self._image = faiss.deserialize_index(self._image), None
            self._map_rows(True)
            self._lists.remove_ids(faiss.IDSelectorArray(rows))
            rows = rows[items.trained(rows)]
        for start in range(0, len(rows), _ADDED_AT_ONCE):
            part = rows[start : start + _ADDED_AT_ONCE]
            self._lists.add_with_ids(np.nan_to_num(items.vectors.data[part], posinf=0, neginf=0), part)

    def image(self) -> Array:
        """The lists as bytes. Reading those is much quicker than finding each item's cell again."""
        if not self:
            return np.zeros(0, np.uint8)
        self._map_rows(False)
        image: Array = faiss.serialize_index(self._lists)
        return image

    def restore(self, image: Array) -> None:
        """Take the lists that go with the present centres and vectors, without a copy."""
        if len(image):
            _limit_threads()
            library: Any = faiss
            self._centres, self._image = self._whole[_CENTRES], image
            self._lists = library.read_index(library.ZeroCopyIOReader(library.swig_ptr(image), len(image)))

    def nearest(self, vectors: Tensor) -> Array:
        """[Q, n] rows with the largest dot products with any of each query's vectors [Q, K, d]; 0 for none."""
        _limit_threads()
        flat = vectors.flatten(0, 1).cpu().numpy()
        found, asked = np.zeros((len(flat), _FOUND), np.int64), flat.any(1)
        found[asked] = self._lists.search(flat[asked], _FOUND)[1].clip(0)
        return found.reshape(len(vectors), -1)

    def _empty(self, centres: Array) -> Any:
        cells, dimension = centres.shape
        lists: Any = faiss.index_factory(dimension, f"IVF{cells},SQfp16", faiss.METRIC_INNER_PRODUCT)
        lists.quantizer.add(centres.astype(np.float32))
        lists.is_trained, lists.by_residual, lists.nprobe = True, False, _PROBES
        return lists

    def _map_rows(self, wanted: bool) -> None:
        """With a map from rows to their places, removing one costs no scan. A process that only searches needs none."""
        kinds: Any = faiss.DirectMap  # type: ignore[attr-defined]
        self._lists.set_direct_map_type(kinds.Hashtable if wanted else kinds.NoMap)


def _limit_threads() -> None:
    """faiss keeps a thread count for each calling thread, so set it before every use."""
    if sys.platform == "darwin":
        # There faiss and torch each bring an OpenMP. The second aborts the process unless this is set before faiss
        # is loaded, and crashes if it starts threads.
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
        faiss.omp_set_num_threads(1)
    else:
        faiss.omp_set_num_threads(torch.get_num_threads())
