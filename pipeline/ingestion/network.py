"""kafka-python's connections, mended so that a silent address delays nothing and a refusal keeps its cause."""

import re
import time
from functools import partial
from typing import Any

from kafka import errors
from kafka.future import Future
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

LOGIN_ERRORS = (
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)
# OpenSSL's words for a certificate that this side or the other has refused. The libraries pass on only the text.
_REFUSED_CERTIFICATE = re.compile(
    r"(certificate verify failed: [^(]+?|alert (?:[a-z ]*certificate[a-z ]*|unknown ca|handshake failure))\.? \(_ssl"
)
_RETRY_SECONDS = 0.2


def certificate_problem(error: Exception) -> str | None:
    found = _REFUSED_CERTIFICATE.search(str(error))
    return found[1] if found else None


def make_network(**config: Any) -> Any:
    """For the option `kafka_client` of any of kafka-python's clients."""
    selector = NetworkSelector(**config)
    return KafkaNetClient(selector, _Connections(selector, **config))


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    def bootstrap(self, timeout_ms: int | None = None, refresh: bool = True) -> None:
        try:
            super().bootstrap(timeout_ms, refresh)
        except errors.KafkaError:
            self.close()  # A client that fails to start would leave its I/O thread running.
            self._net.close()
            raise

    async def _do_bootstrap(self, deadline: float) -> Any:
        """kafka-python gives all its time to one random address, so leave it only one that has just answered."""
        while (broker := await self._first_to_answer(deadline)) is None:
            if time.monotonic() + _RETRY_SECONDS > deadline:
                raise errors.KafkaTimeoutError("No broker answers")
            await self._net.sleep(_RETRY_SECONDS)
        self.cluster.bootstrap_brokers = lambda: [broker]
        return await super()._do_bootstrap(deadline)

    async def _first_to_answer(self, deadline: float) -> Any:
        """Try all addresses at once, and keep one connection. If none answers, raise any refusal or return None."""
        brokers, timeout_ms = self.cluster.bootstrap_brokers(), max(0, deadline - time.monotonic()) * 1000
        failures: list[Exception] = []
        first = Future()

        def note(broker: Any, outcome: object) -> None:
            if isinstance(outcome, Exception):
                failures.append(outcome)
            if not first.is_done and (outcome is True or len(failures) == len(brokers)):
                first.success(broker if outcome is True else None)

        for broker in brokers:
            self.reset_backoff(broker.node_id)
            connection = self.get_connection(
                broker.node_id, timeout_ms, pop_on_close=False, refresh_metadata_on_err=False
            )
            connection.init_future.add_both(partial(note, broker))
        try:
            winner = await self.wait_for(first, timeout_ms)
        except errors.KafkaTimeoutError:
            winner = None
        for broker in brokers:
            if broker is not winner:
                self._conns.pop(broker.node_id).close()
        refusals = [error for error in failures if isinstance(error, LOGIN_ERRORS) or certificate_problem(error)]
        if refusals and winner is None:
            raise refusals[0]
        return winner

    async def _connect(self, node: Any, conn: Any, reset_backoff_on_connect: bool, timeout_at: float) -> None:
        """kafka-python sets no time limit on a TLS handshake."""
        self._net.call_at(timeout_at, lambda: conn.initializing and conn.close(errors.KafkaTimeoutError()))
        await super()._connect(node, conn, reset_backoff_on_connect, timeout_at)

    async def _build_transport(self, node: Any, timeout_at: float | None = None) -> Any:
        """A broker hangs up right after a refusal, and kafka-python drops what it reads together with a hang-up."""
        transport = await super()._build_transport(node, timeout_at)
        receive = transport._sock_recv

        def receive_data_first() -> tuple[bytes, Exception | None]:
            data, error = receive()
            return data, None if data else error  # The next read meets the hang-up again.

        transport._sock_recv = receive_data_first
        return transport
