"""The simple rules that a shop would use to fill a cart's shelf."""

import numpy as np
from scipy import sparse

from freshrec.pipeline.data.arrays import Array, Ragged, top
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.evaluation.carts import CART_K

LEAST_ITEMS = 4
"""A smaller basket is not scored."""
_CARTS_AT_ONCE = 128


def simple_cart_lists(timelines: Timelines, past: Array, items: int, given: Ragged) -> dict[str, Array]:
    """[Q, CART_K] by each rule, from the events at the positions `past`.

    Pair counts add up, for each item of the cart, the baskets that had both, divided by that item's baskets plus 10.
    """
    basket = np.unique(timelines.basket_start[past], return_inverse=True)[1]
    shape = basket.max(initial=0) + 1, items
    baskets = sparse.csr_array((np.ones(len(past), np.float32), (basket, timelines.item[past])), shape)
    baskets.data[:] = 1
    sales, by_item, found = baskets.sum(0), baskets.T.tocsr(), dict[str, list[Array]]()
    for part in np.array_split(np.arange(len(given)), -(-len(given) // _CARTS_AT_ONCE)):
        carts = given.take(part)
        shares = sparse.csr_array((1 / (sales[carts.values] + 10), carts.values, carts.offsets), (len(part), items))
        rules = {
            "bestsellers": np.tile(sales, (len(part), 1)),
            "pair counts": (shares @ by_item @ baskets).toarray() + 1e-9 * sales,
        }
        for name, scores in rules.items():
            scores[carts.owners, carts.values] = -1
            best = top(scores, CART_K)
            found.setdefault(name, []).append(best * (np.take_along_axis(scores, best, 1) > 0))
    return {name: np.vstack(parts) for name, parts in found.items()}
