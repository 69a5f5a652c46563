"""The tables of docs/speed.md, on an otherwise idle machine.

    FRESHREC_DATA=/path/to/logs python -m benchmarks.speed [--keep FOLDER] [PART...]

It starts its own Kafka and Postgres as the tests do, and needs `wrk` on the path. Each part runs in a process of its
own. A part makes the stores that it needs, unless an earlier one has left them in the folder.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed import commands, formats, learning, loading, memory, requests, serving
from benchmarks.speed.bench import Bench, Part, rows_of
from benchmarks.tables import table
from tests.services import Kafka, Postgres

PARTS: dict[str, Part] = {
    "training": learning.training,
    "default-training": learning.default_training,
    "growth": learning.growth,
    "refresh": learning.refresh,
    "kafka": loading.from_kafka,
    "avro": formats.avro_and_json,
    "file": loading.from_file,
    "replay": learning.replay,
    "ranks": learning.ranks,
    "memory": memory.memory,
    "lists": serving.lists,
    "rules": serving.rules,
    "index": serving.index,
    "click": serving.click,
    "cold": commands.cold_start,
    "workers": commands.workers,
    "commands": commands.commands,
    "http": requests.against_als,
    "http-large": requests.at_a_million_items,
    "python": commands.python_calls,
    "routes": commands.routes,
    "models": commands.models,
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--keep", type=Path, help="Keep the logs and stores here, for the next run.")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="freshrec-")))
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["FRESHREC_DISK_CACHE_FOLDER"] = str(folder.resolve())
        postgres = stack.enter_context(Postgres())
        for name in options.parts:
            with ExitStack() as own:
                brokers = own.enter_context(Kafka()).brokers if name in ("kafka", "avro", "click") else ""
                process = own.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
                if rows := process.submit(
                    rows_of, PARTS[name], Bench(folder.resolve(), postgres.url, brokers)
                ).result():
                    table(["What", "freshrec", "Against", "Ratio", "Target", "Met", "Peak MB"], rows)
