"""When a window closes, and cutting closed windows into tasks."""

import math
from collections import deque
from collections.abc import Sequence

from sqlalchemy import Connection

from freshrec.pipeline.data.clock import RECENT_TIMES, steady_end
from freshrec.pipeline.settings.stream import WindowSettings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.events import count_by_window, count_late, newest_times, time_range
from freshrec.pipeline.store.ledger import lock_ledger, read_ledger
from freshrec.pipeline.store.senders import POSTED, Sender, read_senders
from freshrec.pipeline.store.tasks import ORIGIN, Cutoff, Task, add_tasks, last_task


def watermark(conn: Connection, settings: WindowSettings, now: int) -> int | None:
    """The event time up to which windows may close; None while a sender holds all of them open."""
    ledger = read_ledger(conn)
    if ledger.loading_until is not None and now < ledger.loading_until:
        return None
    known = list(read_senders(conn).values())
    senders = [one for one in known if one.key == POSTED or now - one.checked_at < settings.abandon_after]
    if not senders and (ledger.files_end is not None or not known):
        return ledger.files_end

    marks, any_active, senders = [], False, senders or known
    in_time = [one for one in senders if not is_late(one, _looked_at(one, now), settings)]
    for sender in in_time or senders:
        if _is_silent(sender, _looked_at(sender, now), settings):
            marks.append(_looked_at(sender, now))
        elif sender.event_time is None:
            return None
        else:
            marks.append(min(sender.event_time, now))
            any_active = True
    if any_active and len(times := newest_times(conn, RECENT_TIMES)):
        marks.append(steady_end(times))
    return min(marks) - settings.lateness


def is_late(sender: Sender, moment: int, settings: WindowSettings) -> bool:
    """Whether, with nothing unread, it has long failed to reach the event time that the other senders had."""
    if sender.lag or sender.event_time is None or sender.lead_time is None or sender.level_at is None:
        return False
    return sender.event_time + settings.lateness < sender.lead_time and moment - sender.level_at >= settings.idle_after


def _looked_at(sender: Sender, now: int) -> int:
    """A partition is only known up to its consumer's last look, so its clock stops while the consumer is down."""
    return now if sender.key == POSTED else min(now, sender.checked_at)


def _is_silent(sender: Sender, looked_at: int, settings: WindowSettings) -> bool:
    return sender.lag == 0 and (sender.active_at is None or looked_at - sender.active_at >= settings.idle_after)


def close_windows(store: Store, settings: WindowSettings) -> list[Task]:
    """Make a task of each closed window that holds events."""
    # Most calls find nothing to do. Look first without the lock, so that ingest does not wait for them.
    with store.read() as conn:
        if not _closed_ends(conn, settings):
            return []
    with store.write() as conn:
        lock_ledger(conn)
        return cut_tasks(conn, _closed_ends(conn, settings), settings.window)


def flush_windows(store: Store, settings: WindowSettings) -> list[Task]:
    """Make a task of each window that holds events, closed or not."""
    with store.write() as conn:
        lock_ledger(conn)
        return cut_tasks(conn, _all_ends(conn, settings.window), settings.window)


def _closed_ends(conn: Connection, settings: WindowSettings) -> list[int]:
    mark, after, length = watermark(conn, settings, wall_clock()), _cutoff(conn), settings.window
    if mark is None:
        return []
    ledger, closed = read_ledger(conn), mark // length * length
    if closed > after.end and (starts := count_by_window(conn, after, length, Cutoff(closed, ledger.batch))):
        # If only late events wait, they get the next window's task.
        return [start + length for start in starts if start + length > after.end] or [
            (after.end // length + 1) * length
        ]
    # Late events get a task at once if a file brought them, or if a stray took the last task's end far ahead.
    from_file = (ledger.files_batch or 0) > after.batch and count_late(
        conn, after.batch, ledger.files_batch or 0, after.end
    )
    passed = mark + settings.lateness + length < after.end and count_late(conn, after.batch, ledger.batch, closed)
    return [after.end] if from_file or passed else []


def _all_ends(conn: Connection, length: int) -> list[int]:
    if (stored := time_range(conn)) is None:
        return []
    after = _cutoff(conn)
    last = max(stored[1] + 1, after.end)
    ends = [start + length for start in count_by_window(conn, after, length)]
    return [end for end in ends if after.end < end < last] + [last]


def _cutoff(conn: Connection) -> Cutoff:
    last = last_task(conn)
    return last.cutoff if last else ORIGIN


def cut_tasks(conn: Connection, ends: Sequence[int], length: int) -> list[Task]:
    """Cut a task at each of these ascending ends that has events under it which no task owns yet.

    An end behind the last task's is passed over. One equal to it makes a task of the late events alone.
    """
    batch = lock_ledger(conn).batch
    last = last_task(conn)
    after, number = (last.cutoff, last.id) if last else (ORIGIN, 0)
    ends = [end for end in ends if end >= after.end]
    if not ends:
        return []
    # One query for a backlog of any size: no slice this long straddles a window's edge or a task's.
    step = math.gcd(length, *ends[:-1])
    slices = deque(count_by_window(conn, after, step, Cutoff(ends[-1], batch)).items())
    made = []
    for end in ends:
        owned = []
        while slices and slices[0][0] < end:
            owned.append(slices.popleft())
        if owned:
            first = next((start // length * length for start, _ in owned if start + step > after.end), after.end)
            number += 1
            made.append(Task(number, max(after.end, first), end, batch, sum(n for _, n in owned), after=after))
            after = made[-1].cutoff
    add_tasks(conn, made)
    return made
