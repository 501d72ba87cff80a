"""What a worker needs to know about torchrun, without importing torch."""

import os
import socket
import sys
import threading
import time
from argparse import ArgumentParser

from eddywatch.stream.errors import EddywatchError

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def has_started_us(workers: int) -> bool:
    """Whether this process is a worker of torchrun's. Raises if it must not run as one."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return False
    if workers > 1:
        raise EddywatchError("Under torchrun, its --nproc-per-node takes --workers' place.")
    if not _is_on_one_machine() and not _has_static_rendezvous():
        raise EddywatchError(
            "On several machines, torchrun must use its static rendezvous: c10d and etcd-v2"
            " unpickle whatever reaches their port, which can run code. In place of the --rdzv-*"
            " flags, give it --master-addr, --master-port and each machine's --node-rank."
        )
    return True


def _is_on_one_machine() -> bool:
    return os.environ["WORLD_SIZE"] == os.environ["LOCAL_WORLD_SIZE"]


def _has_static_rendezvous() -> bool:
    """torchrun does not tell its workers the backend, so this goes by two signs.

    The static rendezvous always shares its store with the workers. c10d may too, and then shows
    only in torchrun's own flags, unless a wrapper script stands between it and this process.
    """
    import psutil

    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return False
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    default = os.environ.get("PET_RDZV_BACKEND", "static")  # torchrun's variable for that flag
    parser.add_argument("--rdzv-backend", "--rdzv_backend", default=default)
    flags, _ = parser.parse_known_args(psutil.Process(os.getppid()).cmdline())
    return flags.rdzv_backend == "static"


def end_with_it() -> None:
    """If torchrun is killed, its workers would run on, and hold the ports of their successors."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], name="torchrun", daemon=True).start()


def interface() -> str:
    """The network interface that leads to worker 0's machine. gloo would take whatever the host
    name resolves to, which is often loopback."""
    import psutil

    if _is_on_one_machine():
        return LOOPBACK
    leader = os.environ["MASTER_ADDR"]
    own = _own_address_towards(leader, int(os.environ["MASTER_PORT"]))
    for name, addresses in psutil.net_if_addrs().items():
        if name != LOOPBACK and any(each.address == own for each in addresses):
            return name
    raise EddywatchError(
        f"No network interface here leads to worker 0's machine, {leader}. Give torchrun its"
        " address on the network as --master-addr, or name the interface in GLOO_SOCKET_IFNAME."
    )


def _own_address_towards(host: str, port: int) -> str | None:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as udp:
            udp.connect(address)  # which only looks the route up
            return udp.getsockname()[0]
    except OSError:
        return None
