"""A temporary file for the part of a long history that is not being worked on."""

import io
import os
import tempfile
import weakref

import msgspec
import numpy as np
import polars as pl

from freshrec.pipeline.data.arrays import Array, Ragged
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.errors import FreshrecError

_BYTES_IN_MEMORY = 8 << 20


class Scratch:
    """Each `put` returns the place to `get` it from. The file has no name, so no crash leaves users' events behind."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put_frame(self, frame: pl.DataFrame) -> int:
        frame.write_ipc(buffer := io.BytesIO(), compression="lz4")
        return self._put(np.frombuffer(buffer.getbuffer(), np.uint8))

    def get_frame(self, place: int) -> pl.DataFrame:
        return pl.read_ipc(self._get(place, 1)[0].tobytes())

    def put_timelines(self, timelines: Timelines) -> int:
        users = np.frombuffer(msgspec.json.encode(timelines.users), np.uint8)
        events, memories = timelines.events, timelines.memories
        return self._put(users, events.offsets, events.values, memories.offsets, memories.values)

    def get_timelines(self, place: int) -> Timelines:
        users, *arrays = self._get(place, 5)
        return Timelines(msgspec.json.decode(users.tobytes()), Ragged(*arrays[:2]), Ragged(*arrays[2:]))

    def _put(self, *arrays: Array) -> int:
        try:
            place = self._file.seek(0, os.SEEK_END)
            for array in arrays:
                np.save(self._file, array, allow_pickle=False)
            self._file.flush()
        except OSError as error:
            raise FreshrecError(
                f"Cannot write a temporary file for the history: {error.strerror}. Set TMPDIR to a folder with room."
            ) from None
        return place

    def _get(self, place: int, count: int) -> list[Array]:
        self._file.seek(place)
        return [np.load(self._file) for _ in range(count)]
