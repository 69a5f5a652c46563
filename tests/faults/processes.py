"""`freshrec` commands as processes that can be killed. Only processes started here are ever signalled."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import sqlalchemy as sa

# Importing torch costs seconds, so each command is forked from one process that has done only the imports.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["freshrec.cli", "freshrec.api.recommender", "freshrec.pipeline.training.scheduler", "freshrec.consumers", __name__]
)


def _main(arguments: list[str], log: Path) -> None:
    from freshrec.cli import main

    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(log.parent)  # Away from a developer's freshrec.toml.
    sys.argv = ["freshrec", *arguments]
    main()


class Command:
    def __init__(self, name: str, arguments: list[str], log: Path) -> None:
        self.name, self._log = name, log
        log.touch()
        self._process = _FORKS.Process(target=_main, args=(arguments, log), daemon=True)
        self._process.start()

    @property
    def output(self) -> str:
        return self._log.read_text()

    @property
    def pid(self) -> int:
        return self._process.pid

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def wait(self, seconds: float = 300) -> int | None:
        self._process.join(seconds)
        return self._process.exitcode

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def stop(self) -> None:
        self._process.terminate()
        assert self.wait() == 0, self.output

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        if self.is_alive():
            os.kill(self.pid, number)


class Commands:
    """Starts commands with their logs in a folder, and kills those that are left at the end."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.started: list[Command] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for command in self.started:
            command.kill()

    def start(self, *arguments: object, db: str, **settings: object) -> Command:
        """On Postgres, a command's connections bear its name."""
        name = f"{arguments[0]}-{len(self.started)}"
        if db.startswith("postgres"):
            db = sa.make_url(db).update_query_dict({"application_name": name}).render_as_string(False)
        flags = [f"--set={key}={value}" for key, value in {"db": db, **settings}.items()]
        self.started.append(Command(name, [*map(str, arguments), *flags], self._folder / f"{name}.log"))
        return self.started[-1]
