import numpy as np

from freshrec.pipeline.data.arrays import Ragged
from freshrec.pipeline.data.timelines import EVENT, Timelines, interest_dtype
from freshrec.pipeline.settings.units import MINUTE


def test_a_basket_is_a_session_however_it_overlaps_others_or_else_a_visit():
    events = np.zeros(9, EVENT)
    events["session"] = [7, 9, 7, 9, 0, 0, 0, 0, 7]
    events["time"] = MINUTE * np.array([0, 0, 0, 0, 1, 30, 61, 61, 62])
    memories = Ragged.from_blobs([b"", b""], interest_dtype(1))
    timelines = Timelines(["a", "b"], Ragged.from_lengths(np.array([7, 2]), events), memories)
    assert timelines.basket_start.tolist() == [0, 1, 0, 1, 4, 4, 6, 7, 8]
