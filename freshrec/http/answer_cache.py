"""Answers that would come out the same if they were ranked again. Any change to the view drops them all."""

from collections.abc import Hashable

from freshrec.http.follower import CachedUser
from freshrec.pipeline.serving.answers import Recommendation
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.settings.units import wall_clock

_ANSWER_BYTES, _ITEM_BYTES = 400, 110


class AnswerCache:
    """Only one thread may call `keep`. Once it is full it starts again from empty."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self.size = capacity, 0
        self._kept: tuple[Hashable, dict[Request, dict[str, tuple[CachedUser, Recommendation]]]] = None, {}

    def get(self, state: Hashable, request: Request, user: str) -> Recommendation | None:
        """`state` is the view's present one. What the user was shown must still hold too."""
        kept_for, by_request = self._kept
        if kept_for == state and (found := by_request.get(request, {}).get(user)):
            return found[1] if found[0].expires_at > wall_clock() else None
        return None

    def keep(
        self, state: Hashable, request: Request, users: dict[str, CachedUser], answers: dict[str, Recommendation]
    ) -> None:
        """The answers of those `users` whose stored rows they were made from, while the view was in `state`."""
        if self._kept[0] != state or self.size > self._capacity:
            self._kept, self.size = (state, {}), 0
        if request.fields:  # Their size has no bound.
            return
        if (by_user := self._kept[1].get(request)) is None:
            by_user = self._kept[1][request] = {}
            self.size += 8 * _ANSWER_BYTES + 20 * len(request.model_dump_json(exclude_defaults=True))
        for user, cached in users.items():
            by_user[user] = cached, answers[user]
            self.size += _ANSWER_BYTES + _ITEM_BYTES * len(answers[user].items) + len(cached.row.timeline)
