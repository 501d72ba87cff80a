"""What differs under plain torchrun. test_hosts.py runs the real one."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from torch.distributed import HashStore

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
    with pytest.raises(EddywatchError, match=r"--local-addr.*GLOO_SOCKET_IFNAME"):
        torchrun.interface()


def test_workers_is_refused_under_torchrun(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "eddywatch")
    assert torchrun.has_started_us(workers=1)
    with pytest.raises(EddywatchError, match="--nproc-per-node"):
        torchrun.has_started_us(workers=2)
