# /// script
# requires-python = "==3.14.*"
# dependencies = ["rectools[torch]==0.19.0"]
# ///
"""eSASRec (Tikhonovich et al., 2025): SASRec with RecTools' LiGR layers and a sampled softmax.

Arguments as protocol.py describes, and training as in sequential.py.
"""

from functools import partial

from protocol import Peer, Settings, main
from rectools.models.nn.transformers.ligr import LiGRLayers
from sequential import BLOCKS, HEADS, Architecture, answer, tune


def layers(settings: Settings) -> LiGRLayers:
    return LiGRLayers(BLOCKS, settings["factors"], HEADS, settings["dropout"])


ESASREC = Architecture(layers, temperature=None)
PEER = Peer("eSASRec", partial(answer, ESASREC), partial(tune, ESASREC))

if __name__ == "__main__":
    main(PEER)
