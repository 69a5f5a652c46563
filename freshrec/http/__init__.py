"""The HTTP service: recommendations, intake, operations, metrics and the dashboard."""

from freshrec.http.guard import check_keys
from freshrec.http.listening import Worker, listen

# Imported on use, so that the process which only watches the workers does without torch.
lazy from freshrec.http.server import serve, work

__all__ = ["Worker", "check_keys", "listen", "serve", "work"]
