"""Two hosts on one machine: network namespaces, with one link between them and no other.

Each reaches the broker at its usual loopback address, where this process forwards to the real one.
So a cut link parts the workers from each other, and leaves both sides able to reach Kafka.
"""

import ctypes
import os
import secrets
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


class NoNamespaces(Exception):
    pass


def _ip(*arguments):
    try:
        subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", error)
        raise NoNamespaces(f"network namespaces need root and iproute2: {cause}") from error


class Host:
    def __init__(self, address):
        self.name, self.address = f"eddywatch-{secrets.token_hex(4)}", address
        self.prefix = ["ip", "netns", "exec", self.name]

    def ip(self, *arguments):
        _ip("-n", self.name, *arguments)

    def socket(self):
        """A socket stays in the namespace of the thread that made it."""

        def make():
            with Path("/run/netns", self.name).open() as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                    raise OSError(os.strerror(ctypes.get_errno()))
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    @contextmanager
    def cut_off(self):
        self.ip("link", "set", "wire", "down")
        yield
        self.ip("link", "set", "wire", "up")


@contextmanager
def two_hosts(broker):
    hosts = first, second = Host("10.0.0.1"), Host("10.0.0.2")
    with ExitStack() as stack:
        for host in hosts:
            _ip("netns", "add", host.name)
            stack.callback(_ip, "netns", "delete", host.name)
        first.ip("link", "add", "wire", "type", "veth", "peer", "wire", "netns", second.name)
        for host in hosts:
            host.ip("address", "add", f"{host.address}/24", "dev", "wire")
            host.ip("link", "set", "wire", "up")
            host.ip("link", "set", "lo", "up")
            stack.enter_context(_forwarding(host, broker))
        yield hosts


@contextmanager
def _forwarding(host, broker):
    name, _, port = broker.partition(":")

    def accept():
        with suppress(OSError):
            while True:
                _in_background(_forward, server.accept()[0], (name, int(port)))

    with host.socket() as server:
        server.bind((name, int(port)))
        server.listen()
        _in_background(accept)
        try:
            yield
        finally:
            server.shutdown(socket.SHUT_RDWR)


def _forward(client, address):
    with client, suppress(OSError), socket.create_connection(address) as server:
        answers = _in_background(_copy, server, client)
        _copy(client, server)
        answers.join()


def _copy(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _in_background(call, *arguments):
    thread = threading.Thread(target=call, args=arguments, daemon=True)
    thread.start()
    return thread
