"""/metrics, /healthz and /ready."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import HTTPServer, ThreadingHTTPServer

from prometheus_client import MetricsHandler

from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.stream.errors import EddywatchError

logger = logging.getLogger(__name__)


@contextmanager
def serving(metrics: Metrics, host: str, port: int) -> Iterator[int]:
    """Answers HTTP on a thread of its own, and yields the port."""

    class Handler(MetricsHandler):
        registry = metrics.registry
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                return super().do_GET()
            status, text = _probe(metrics.health, path)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())
            return None

    with listening(host, port, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        logger.info("Metrics at http://%s/metrics", _address(host, server.server_port))
        try:
            yield server.server_port
        finally:
            server.shutdown()


def listening(host: str, port: int, handler: type[MetricsHandler] = MetricsHandler) -> HTTPServer:
    """A server that holds the address, and has yet to answer."""
    server = _Ipv6Server if ":" in host else ThreadingHTTPServer
    try:
        return server((host.strip("[]"), port), handler)
    except OSError as error:
        raise EddywatchError(
            f"Cannot serve metrics on {_address(host, port)}: {error.strerror}."
            " Choose another --metrics-port or --metrics-host."
        ) from error


class _Ipv6Server(ThreadingHTTPServer):
    """A server that on `::` answers over IPv4 too, whatever the system's default is."""

    address_family = socket.AF_INET6

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()


def _address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def _probe(health: Health, path: str) -> tuple[HTTPStatus, str]:
    if path not in ("/healthz", "/ready"):
        return HTTPStatus.NOT_FOUND, "Try /metrics, /healthz or /ready"
    if problem := health.problem():
        return HTTPStatus.SERVICE_UNAVAILABLE, problem
    if path == "/ready" and not health.ready:
        why = "a commit has failed, and is being tried again" if health.is_stuck else None
        return HTTPStatus.SERVICE_UNAVAILABLE, why or "not reading yet"
    return HTTPStatus.OK, "ok"
