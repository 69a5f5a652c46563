# /// script
# requires-python = "==3.14.*"
# dependencies = ["rectools[torch]==0.19.0"]
# ///
"""HSTU (Zhai et al., 2024): RecTools' layers, with attention by relative position and time, and the query's time.

Arguments as protocol.py describes, and training as in sequential.py.
"""

from functools import partial

from protocol import Peer, Settings, main
from rectools.models.nn.transformers.hstu import STULayers
from sequential import BLOCKS, HEADS, Architecture, answer, tune


def layers(settings: Settings) -> STULayers:
    return STULayers(
        n_blocks=BLOCKS,
        n_factors=settings["factors"],
        n_heads=HEADS,
        linear_hidden_dim=settings["factors"] // HEADS,
        attention_dim=settings["factors"] // HEADS,
        session_max_len=settings["length"],
        relative_time_attention=True,
        relative_pos_attention=True,
        dropout_rate=settings["dropout"],
    )


HSTU = Architecture(layers, temperature=0.05)
PEER = Peer("HSTU", partial(answer, HSTU), partial(tune, HSTU))

if __name__ == "__main__":
    main(PEER)
