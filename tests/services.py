"""A real Kafka and a real Postgres on loopback, without Docker. `make services` runs this file."""

import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

import psycopg2
import sqlalchemy as sa
from filelock import FileLock

from tests.relay import Relay

KAFKA_VERSION = "4.4.0"
_POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>freshrec</groupId><artifactId>broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
<version>{KAFKA_VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
</dependencies></project>"""
_JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


class MissingServiceError(Exception):
    """A server cannot be started on this machine. The message says what to install."""


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


class Server:
    """Runs within `with`, in a temporary folder. Its ports and data outlast `stop` and `start`."""

    user: str | None = None
    stop_signal, crash_signal = signal.SIGTERM, signal.SIGKILL

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="freshrec-"))
        self.process: subprocess.Popen | None = None
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self) -> None:
        """Write the server's files, and set `command`."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, cwd=self.folder, user=self.user)
        deadline = time.monotonic() + 120
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
            self.process = None

    def crash(self) -> None:
        """End it with no clean shutdown, so that the next start has to recover."""
        self.process.send_signal(self.crash_signal)
        self.process.wait()
        self.process = None

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    def run(self, *command: str | Path) -> None:
        done = subprocess.run(command, cwd=self.folder, user=self.user, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


class Postgres(Server):
    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave.
    crash_signal = signal.SIGQUIT  # SIGKILL would leave its backends running.

    def prepare(self) -> None:
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
        initdb = shutil.which("initdb") or next(iter(debian), None)
        if not initdb:
            raise MissingServiceError("Install Postgres (apt install postgresql), or set FRESHREC_TEST_POSTGRES.")
        (port,), password = free_ports(1), secrets.token_hex(8)
        (self.folder / "password").write_text(password)
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            self.user = "nobody"
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, self.user)
        options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self.run(initdb, "-D", "data", "-U", "freshrec", *options)
        server = Path(initdb).resolve().with_name("postgres")
        self.command = [server, "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        self.url = f"postgresql://freshrec:{password}@127.0.0.1:{port}/postgres"

    def is_ready(self) -> bool:
        return "ready to accept connections" in self.log.read_text()


class PgBouncer(Server):
    """A pooler in transaction mode. `url` leads through it to the given database."""

    stop_signal = signal.SIGKILL  # It has nothing to save, and SIGTERM may wait for the clients to leave.

    def __init__(self, url: str) -> None:
        self._target = sa.make_url(url)

    def prepare(self) -> None:
        if not (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")):
            raise MissingServiceError("Install PgBouncer (apt install pgbouncer).")
        (port,), target = free_ports(1), self._target
        (self.folder / "users").write_text(f'"{target.username}" "{target.password}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={target.host} port={target.port or 5432}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "server_round_robin = 1\n"  # As under load, a client's next transaction gets another session.
        )
        if os.geteuid() == 0:  # PgBouncer refuses to run as root.
            self.user = "nobody"
            for path in (self.folder, *self.folder.iterdir()):
                shutil.chown(path, self.user)
        self.command = [program, "pgbouncer.ini"]
        self.url = target.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)

    def is_ready(self) -> bool:
        return "process up" in self.log.read_text()


def execute(url: str, *statements: str) -> None:
    """Run each statement on Postgres outside any transaction, as an administrator would."""
    with closing(psycopg2.connect(url)) as conn:
        conn.autocommit = True
        for statement in statements:
            conn.cursor().execute(statement)


@contextmanager
def fresh_database(server_url: str, options: str = "") -> Iterator[str]:
    """The URL of an empty database on this server, which is dropped afterwards."""
    name = f"freshrec_{secrets.token_hex(6)}"
    execute(server_url, f"CREATE DATABASE {name} {options}")
    try:
        yield sa.make_url(server_url).set(database=name).render_as_string(hide_password=False)
    finally:
        execute(server_url, f"DROP DATABASE {name} WITH (FORCE)")


class Kafka(Server):
    """One node. `brokers` is plain, and `relay` leads to another plain listener.

    `secure` holds the settings for its SASL_SSL listener, and `mutual` those for one that wants a client's certificate.
    """

    relay: Relay | None = None

    def __exit__(self, *_: object) -> None:
        if self.relay:
            self.relay.close()
        super().__exit__()

    def prepare(self) -> None:
        _require("java", (25,))
        java = [*_JAVA, "-cp", f"{self._jars()}/*"]
        plain, secure, mutual, relayed, controller = free_ports(5)
        self.relay, password = Relay(relayed), secrets.token_hex(8)
        self._make_certificates()
        listeners = f"PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{secure},SSL://127.0.0.1:{mutual}"
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_freshrec="{password}";'
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.bootstrap.servers": f"127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},RELAYED://127.0.0.1:{relayed},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": f"{listeners},RELAYED://{self.relay.address}",
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,RELAYED:PLAINTEXT,CONTROLLER:PLAINTEXT"
            ),
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "ssl.keystore.location": "broker.both",
            "ssl.keystore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "ssl.truststore.type": "PEM",
            "listener.name.ssl.ssl.client.auth": "required",
            "log.dirs": self.folder / "data",
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            # Longer than a poll, as in production: with none, a join that spans polls would go untested.
            "group.initial.rebalance.delay.ms": 400,
            "group.min.session.timeout.ms": 1000,  # Each killed consumer is waited for this long.
        }
        (self.folder / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        cluster = ["-t", "ZnJlc2hyZWMtdGVzdGluZw", "-c", "server.properties"]
        self.run(*java, "kafka.tools.StorageTool", "format", "--standalone", *cluster)
        self.command = [*java, "kafka.Kafka", "server.properties"]
        self.brokers = f"127.0.0.1:{plain}"
        self.secure = {
            "brokers": f"127.0.0.1:{secure}",
            "security_protocol": "SASL_SSL",
            "sasl_username": "freshrec",
            "sasl_password": password,
            "ssl_cafile": self.folder / "ca.pem",
        }
        self.mutual = {
            "brokers": f"127.0.0.1:{mutual}",
            "security_protocol": "SSL",
            "ssl_cafile": self.folder / "ca.pem",
            "ssl_certfile": self.folder / "client.pem",
            "ssl_keyfile": self.folder / "client.key",
        }

    def _make_certificates(self) -> None:
        """A private authority as most guides make it, two certificates from it, and a stranger's."""
        if not shutil.which("openssl"):
            raise MissingServiceError("Install openssl, or set FRESHREC_TEST_BROKERS.")
        request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        signed += ["-addext", "subjectAltName=IP:127.0.0.1"]
        for name, options in {"ca": [], "stranger": [], "broker": signed, "client": signed}.items():
            self.run(*request, "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options)
        both = [(self.folder / name).read_text() for name in ("broker.key", "broker.pem")]
        (self.folder / "broker.both").write_text("".join(both))

    def is_ready(self) -> bool:
        return "Kafka Server started" in self.log.read_text()

    def _jars(self) -> Path:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "freshrec"
        cache.mkdir(parents=True, exist_ok=True)
        jars = cache / f"kafka-{KAFKA_VERSION}"
        with FileLock(cache / "lock"):
            if not jars.exists():
                _require("mvn", (3, 10))
                (self.folder / "pom.xml").write_text(_POM)
                self.run("mvn", "-q", "-B", "dependency:copy-dependencies", f"-DoutputDirectory={jars}.part")
                Path(f"{jars}.part").rename(jars)
        return jars


def _require(program: str, least: tuple[int, ...]) -> None:
    """Raise unless the program is on the path, in this version or a later one."""
    said = shutil.which(program) and subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"\d+(\.\d+)*", said or "")
    if not found or tuple(map(int, found[0].split("."))) < least:
        raise MissingServiceError("Install Java 25 and Maven 3.10, or set FRESHREC_TEST_BROKERS.")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Postgres and Kafka. The first time, this fetches the broker.", file=sys.stderr)
    try:
        with Postgres() as postgres, Kafka() as kafka:
            print(f"export FRESHREC_DB={postgres.url} FRESHREC_BROKERS={kafka.brokers}", flush=True)
            print("Paste that line into another shell. Ctrl-C stops both and deletes their data.", file=sys.stderr)
            signal.pause()
    except MissingServiceError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
