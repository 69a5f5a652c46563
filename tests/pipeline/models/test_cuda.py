"""Every model learns and answers on a GPU, and a CPU gives the same answers from its store."""

import pytest
import torch

from freshrec import Freshrec, FreshrecError
from tests.shops import TINY, learn_shop, shop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")

RECIPES = [
    ("transformer", "imsr"),
    ("comirec-sa", "imsr"),
    ("comirec-dr", "imsr"),
    ("mind", "imsr"),
    ("kgpatls", "fpskd"),
    ("cdhrm", "fpskd"),
]


def scores(rec: Freshrec) -> dict[tuple[str, str], float]:
    """Of the same items for every user, so that a near tie cannot change which are listed."""
    users, items = (shop().events[name].unique().sort()[:20].to_list() for name in ("user_id", "item_id"))
    answers = rec.recommend_many(users, among=items, exclude_seen=False, explain=True)
    return {(answer.user_id, item.item_id): item.score for answer in answers for item in answer.items}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("model", "update"), RECIPES)
def test_a_store_that_a_gpu_learned_answers_alike_on_a_cpu(sqlite_url, model, update):
    with Freshrec(sqlite_url) as rec:
        rec.graph(shop().graph)
    with learn_shop(sqlite_url, model=model, update=update, ranker="model", device="cuda") as rec:
        on_gpu = scores(rec)
    with Freshrec(sqlite_url, **TINY) as rec:
        assert on_gpu
        assert on_gpu == pytest.approx(scores(rec), abs=2e-4)


def test_a_device_past_the_last_is_refused(sqlite_url):
    device = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(FreshrecError, match=f"no CUDA device for device={device}"):
        learn_shop(sqlite_url, device=device)


def test_loading_a_version_leaves_the_callers_random_numbers_alone(sqlite_url):
    learn_shop(sqlite_url).close()
    torch.cuda.manual_seed(123)
    before = torch.cuda.get_rng_state()
    with Freshrec(sqlite_url, device="cuda") as rec:
        scores(rec)
    assert torch.equal(torch.cuda.get_rng_state(), before)
