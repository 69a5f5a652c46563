"""The trained part of a version: the model with its index, the blend, and the sources that the blend was fitted to."""

import numpy as np
import torch
from sqlalchemy import Connection

from freshrec.pipeline.data.tables import Tables, from_json_array, to_json_array
from freshrec.pipeline.errors import FormatError, FreshrecError
from freshrec.pipeline.models import MODELS
from freshrec.pipeline.ranking.blend import Blend
from freshrec.pipeline.retrieval.index import Index
from freshrec.pipeline.retrieval.sources import SOURCES
from freshrec.pipeline.retrieval.sources.base import CandidateSource
from freshrec.pipeline.settings.learning import LearningSettings
from freshrec.pipeline.settings.operating import DeviceSettings
from freshrec.pipeline.store.catalogue import current_revision, read_graph

_DENSE = "model."
_SOURCES = "retrieval.sources"
_GRAPH_REVISION = "graph.revision"


class Weights:
    def __init__(self, tables: Tables, settings: LearningSettings, hardware: DeviceSettings) -> None:
        if hardware.device != "cpu" and not _has_gpu(int(hardware.device.partition(":")[2] or 0)):
            raise FreshrecError(f"There is no CUDA device for device={hardware.device}. Set device=cpu.")
        torch.set_num_threads(hardware.threads)
        self.tables = tables
        self.blend = Blend(tables, np.random.default_rng(settings.seed))
        self.cart_blend = Blend(tables, np.random.default_rng(settings.seed), carts=True)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)  # `torch.manual_seed` would seed every GPU too.
            self.model = MODELS[settings.model](tables, settings).to(hardware.device).eval()
        self.index = Index(tables, self.model)
        tables.whole[_SOURCES] = to_json_array(list(SOURCES))
        if "graph" in self.model.needs:
            tables.whole[_GRAPH_REVISION] = np.zeros(1, np.int64)
        self.save_dense()

    @property
    def sources(self) -> dict[str, CandidateSource]:
        names = from_json_array(self.tables.whole[_SOURCES])
        if unknown := set(names) - SOURCES.keys():
            raise FormatError.newer(f"The candidate source {min(unknown)}")
        return {name: SOURCES[name] for name in names}

    def add_new_parts(self) -> None:
        """Take in the candidate sources and features that were registered since these weights were stored."""
        self.tables.whole[_SOURCES] = to_json_array(list(SOURCES))
        self.blend.add_new_features()
        self.cart_blend.add_new_features()

    def extend_graph(self, conn: Connection) -> None:
        """Give a model that reads the graph the triples that came since its version was made."""
        if "graph" in self.model.needs:
            if len(triples := read_graph(conn, int(self.tables.whole[_GRAPH_REVISION][0]))):
                self.model.extend_graph(*(column.to_list() for column in triples))
            self.tables.whole[_GRAPH_REVISION] = np.array([current_revision(conn)])

    def save_dense(self) -> None:
        """Copy the model's dense weights into the tables, to be stored with them."""
        weights = self.model.state_dict()
        self.tables.whole |= {_DENSE + name: weight.cpu().numpy().copy() for name, weight in weights.items()}

    def load_dense(self) -> None:
        """Copy the dense weights from the tables into the model. torch raises a RuntimeError for a wrong shape."""
        whole = self.tables.whole
        self.model.load_state_dict({name: torch.from_numpy(whole[_DENSE + name]) for name in self.model.state_dict()})


def _has_gpu(number: int) -> bool:
    return torch.cuda.is_available() and number < torch.cuda.device_count()
