"""An example of each route for the API page. The ids are made up; the tests check each reply's fields."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Example:
    target: str
    reply: object
    """Text for a route that does not answer in JSON. A long reply is cut to its main fields."""
    body: object = None

    def call(self, method: str) -> str:
        line = f"{method.upper()} {self.target}"
        return line if self.body is None else f"{line}\n{json.dumps(self.body)}"

    def answer(self) -> str:
        return self.reply if isinstance(self.reply, str) else json.dumps(self.reply)


_ITEMS = [{"item_id": "stove-1", "score": 2.31, "reason": "trending"}]
_LIST = {"user_id": "u1", "items": _ITEMS, "version": 9, "source": "personal"}
_EVENT = {"user_id": "u1", "item_id": "tent-2", "timestamp": "2024-03-31T18:00:00Z", "event_type": "view"}
_ITEM = {"item_id": "tent-2", "title": "Tent for two", "categories": ["Camping"], "hidden": False, "price": 89.5}
_KEPT: dict[str, object] = {"attributes": {"price": "number"}, "vector_length": None, "notes": []}
_INTEREST = {"number": 1, "label": "Camping", "new": False, "items": [{"item_id": "stove-1", "score": 0.82}]}

# By path. Where two routes share one, the method tells them apart.
EXAMPLES = frozendict(
    {
        "/recommend/{user_id}": Example(
            "/recommend/u1?k=1&exclude=tent-2&exclude=mat-9", _LIST | {"unmatched": {"exclude": ["mat-9"]}}
        ),
        "GET /recommend": Example("/recommend?kind=together&items=tent-2&k=1", _LIST | {"user_id": None}),
        "/shelves/{name}": Example("/shelves/home?user_id=u1&k=1", _LIST),
        "/audience/{item_id}": Example(
            "/audience/tent-2?k=1", {"item_id": "tent-2", "users": [{"user_id": "u1", "score": 3.2}]}
        ),
        "/recommend": Example("/recommend", [_LIST], {"users": ["u1"], "k": 1}),
        "/session": Example("/session", _LIST | {"user_id": None}, {"items": ["tent-2"], "k": 1}),
        "/rerank": Example("/rerank", _LIST, {"user_id": "u1", "items": ["stove-1"]}),
        "/similar/{item_id}": Example(
            "/similar/tent-2?k=1", {"item_id": "tent-2", "items": [{"item_id": "stove-1", "score": 0.74}]}
        ),
        "/interests/{user_id}": Example("/interests/u1", {"user_id": "u1", "interests": [_INTEREST]}),
        "/events": Example("/events", {"accepted": 1, "duplicates": 0, "rejected": 0, "rejects": []}, [_EVENT]),
        "/items": Example("/items", {"accepted": 1, "changed": 1, "rejected": 0, **_KEPT, "rejects": []}, [_ITEM]),
        "/merge": Example("/merge", {"events": 3}, {"visitor_id": "session:81", "user_id": "u1"}),
        "/healthz": Example("/healthz", {"alive": True}),
        "/readyz": Example("/readyz", {"ready": True}),
        "/metrics": Example("/metrics", 'freshrec_healthy{check="learning"} 1.0'),
        "/status": Example("/status", {"health": {"ok": True}, "events": 52000, "live_version": 9, "lag": 0}),
        "/versions": Example("/versions", [{"number": 9, "parent": 8, "verdict": "accepted"}]),
        "/rejects": Example("/rejects?limit=1", [{"origin": "events[0]@17", "reason": "record is empty"}]),
        "/admin/promote": Example("/admin/promote", {"live_version": 3, "held": False}, {"version": 3}),
        "/admin/rollback": Example("/admin/rollback", {"live_version": 2, "held": True}, {"version": 2}),
        "/admin/release": Example("/admin/release", {"held": False}),
        "/admin/forget": Example("/admin/forget", {"events": 12}, {"user_id": "u1"}),
    }
)
