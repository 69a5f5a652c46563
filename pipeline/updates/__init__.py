"""Update methods: how a model learns from a window. To add one, write its file and name it here."""

from freshrec.pipeline.updates.base import Finetune
from freshrec.pipeline.updates.baselines import Full, RandomReplay
from freshrec.pipeline.updates.fpskd import Fpskd
from freshrec.pipeline.updates.imsr import Imsr

UPDATES: dict[str, type[Finetune]] = {
    "imsr": Imsr,
    "fpskd": Fpskd,
    "finetune": Finetune,
    "random-replay": RandomReplay,
    "full": Full,
}
