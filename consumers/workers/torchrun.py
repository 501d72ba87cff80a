"""What a worker needs to know about torchrun, without importing torch."""

import os
import socket
import sys
import threading
import time

from eddywatch.stream.errors import EddywatchError

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def has_started_us(workers: int) -> bool:
    has_started = "TORCHELASTIC_RUN_ID" in os.environ
    if has_started and workers > 1:
        raise EddywatchError("Under torchrun, its --nproc-per-node takes --workers' place.")
    return has_started


def end_with_it() -> None:
    """If torchrun is killed, its workers would run on, and hold the ports of their successors."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], name="torchrun", daemon=True).start()


def interface() -> str:
    """The one that leads to worker 0's machine. gloo would take whatever the host name resolves
    to, which is often loopback."""
    import psutil

    if os.environ["WORLD_SIZE"] == os.environ["LOCAL_WORLD_SIZE"]:
        return LOOPBACK
    leader = os.environ["MASTER_ADDR"]
    own = _own_address_towards(leader, int(os.environ["MASTER_PORT"]))
    for name, addresses in psutil.net_if_addrs().items():
        if name != LOOPBACK and any(each.address == own for each in addresses):
            return name
    raise EddywatchError(
        f"No network interface here leads to worker 0's machine, {leader}. Give torchrun each"
        " machine's own address as --local-addr, or name the interface in GLOO_SOCKET_IFNAME."
    )


def _own_address_towards(host: str, port: int) -> str | None:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # which only looks the route up
            return probe.getsockname()[0]
    except OSError:
        return None
