"""What differs under plain torchrun. test_hosts.py runs the real one."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from torch.distributed import HashStore

from benchmarks.service_process import free_ports
from eddywatch.consumers.workers import torchrun
from eddywatch.consumers.workers.joining import _unused_part
from eddywatch.stream.errors import EddywatchError


def test_a_new_group_sees_no_keys_of_the_last_and_waits_for_all_of_its_own():
    store = HashStore()

    def meet(rank, timeout_s=60):
        return _unused_part(store, rank, 3, timedelta(seconds=timeout_s))

    with ThreadPoolExecutor(3) as pool:
        old = [*pool.map(meet, range(3))]
        old[1].set("address", "dead")
        with pytest.raises(TimeoutError):
            meet(0, timeout_s=0.2)
        new = [*pool.map(meet, range(3))]
    assert not new[0].check(["address"])
    new[1].set("address", "alive")
    assert new[0].get("address") == new[2].get("address") == b"alive"


def test_loopback_serves_one_machine_and_is_refused_for_several(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", "29500")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert torchrun.interface() == torchrun.LOOPBACK
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(EddywatchError, match=r"--master-addr.*GLOO_SOCKET_IFNAME"):
        torchrun.interface()


@pytest.fixture
def start_under(monkeypatch):
    """Gives this process the parent and the variables of one of torchrun's workers."""

    def start_under(flags="", machines=2, **variables):
        usual = {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": "True"}
        sizes = {"WORLD_SIZE": str(machines), "LOCAL_WORLD_SIZE": "1"}
        for name, value in (usual | sizes | variables).items():
            monkeypatch.setenv(name, value)
        command = f"python torchrun --nnodes {machines} {flags} --no-python eddywatch run"
        monkeypatch.setattr("psutil.Process.cmdline", lambda _: command.split())

    return start_under


def test_workers_is_refused_under_torchrun(start_under):
    start_under()
    assert torchrun.has_started_us(workers=1)
    with pytest.raises(EddywatchError, match="--nproc-per-node"):
        torchrun.has_started_us(workers=2)


@pytest.mark.parametrize(
    "sign",
    [
        {"flags": "--rdzv-backend c10d"},
        {"flags": "--rdzv_backend=etcd-v2"},
        {"PET_RDZV_BACKEND": "c10d"},
        {"TORCHELASTIC_USE_AGENT_STORE": "False"},
    ],
)
def test_a_dynamic_rendezvous_is_refused_across_machines(start_under, sign):
    start_under(machines=1, **sign)
    assert torchrun.has_started_us(workers=1)
    start_under(machines=2, **sign)
    with pytest.raises(EddywatchError, match=r"--master-addr, --master-port and .* --node-rank"):
        torchrun.has_started_us(workers=1)


@pytest.mark.parametrize(("backend", "unpickles"), [("c10d", True), ("static", False)])
def test_only_the_dynamic_rendezvous_unpickles_and_a_worker_can_tell_which_it_has(
    backend, unpickles, tmp_path
):
    """Under a real torchrun, whose worker writes a pickled string into its store."""
    agent = """
import pickle
from torch.distributed.run import main

def loads(data, loads=pickle.loads):
    if loads(data) == "from a peer":
        print("unpickled", flush=True)
    return loads(data)

pickle.loads = loads
main()
"""
    peer = """
import base64, pickle, sys
from torch.distributed import TCPStore
from eddywatch.consumers.workers.torchrun import _has_static_rendezvous

store = TCPStore("127.0.0.1", int(sys.argv[1]))
store.set("torch.rendezvous.test", base64.b64encode(pickle.dumps("from a peer")))
print("written; static:", _has_static_rendezvous(), flush=True)
"""
    port = free_ports(1)
    flags = [f"--rdzv-backend={backend}", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=test"]
    worker = ["--no-python", sys.executable, "-c", peer, str(port)]
    command = [sys.executable, "-c", agent, *flags, "--local-addr=127.0.0.1", *worker]
    printed = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stdout
    assert f"written; static: {not unpickles}" in printed
    assert ("unpickled" in printed) == unpickles
