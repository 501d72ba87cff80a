from contextlib import closing
from http.client import HTTPConnection

import pytest

from eddywatch.consumers.metrics import Metrics
from eddywatch.consumers.metrics.health import Health
from eddywatch.consumers.metrics.server import listening, serving
from eddywatch.stream.errors import EddywatchError


@pytest.mark.parametrize(
    ("host", "clients"), [("::", ["::1", "127.0.0.1"]), ("::1", ["::1"]), ("[::1]", ["::1"])]
)
def test_it_serves_on_ipv6_and_on_any_address_also_over_ipv4(host, clients):
    with serving(Metrics((), (), Health(1, int)), host, 0) as port:
        for client in clients:
            with closing(HTTPConnection(client, port)) as connection:
                connection.request("GET", "/healthz")
                assert connection.getresponse().read() == b"ok\n"
        with pytest.raises(EddywatchError, match=rf"on \[::1?\]:{port}: Address already in use"):
            listening(host, port)
