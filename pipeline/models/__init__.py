"""Models: tensors in, tensors out. To add one, write its file and name it here."""

from freshrec.pipeline.models.base import Model
from freshrec.pipeline.models.cdhrm import Cdhrm
from freshrec.pipeline.models.comirec import ComiRecDR, ComiRecSA
from freshrec.pipeline.models.kgpatls import Kgpatls
from freshrec.pipeline.models.mind import Mind
from freshrec.pipeline.models.transformer import Transformer

MODELS: dict[str, type[Model]] = {
    "transformer": Transformer,
    "comirec-sa": ComiRecSA,
    "comirec-dr": ComiRecDR,
    "mind": Mind,
    "kgpatls": Kgpatls,
    "cdhrm": Cdhrm,
}
