"""Choosing a device. Where a test needs a GPU that fails, the CPU plays it."""

from functools import cache

import pytest
import torch

from benchmarks.static_data import STATIC_DETECTORS
from eddywatch.consumers.engine import devices
from eddywatch.consumers.engine.devices import device_of, ruling_out_gpu
from eddywatch.models import device_trial
from eddywatch.models.device_trial import try_device
from eddywatch.models.dyngcn import DynGCN
from eddywatch.stream.errors import EddywatchError
from tests.streams import CPU

TOO_OLD = "CUDA error: no kernel image is available for execution on the device"


class Gpu:
    is_there, error, trials = True, None, 0

    def try_out(self, device):
        self.trials += 1
        if self.error:
            raise self.error


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu.is_there)
    monkeypatch.setattr(devices, "try_device", gpu.try_out)
    for name in "_fault_in_trial", "_warn_once":  # as in a new process
        monkeypatch.setattr(devices, name, cache(getattr(devices, name).__wrapped__))
    return gpu


def test_a_sound_gpu_is_tried_once_and_only_if_it_may_be_used(gpu):
    assert (device_of("cpu"), gpu.trials) == (CPU, 0)
    assert [device_of(name).type for name in ("auto", "cuda", "auto")] == ["cuda"] * 3
    assert gpu.trials == 1


def test_without_a_gpu_nothing_is_tried_or_logged(gpu, caplog):
    gpu.is_there = False
    assert device_of("auto") == CPU
    with pytest.raises(EddywatchError, match="--device is cuda, but torch finds no CUDA GPU"):
        device_of("cuda")
    assert (gpu.trials, caplog.messages) == (0, [])


def test_auto_says_why_it_leaves_a_gpu_that_fails_and_cuda_refuses_it(gpu, caplog):
    gpu.error = RuntimeError(f"{TOO_OLD}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")
    assert device_of("auto") == device_of("auto") == CPU
    assert caplog.messages == [f"Using the CPU, because the GPU failed its trial: {TOO_OLD}."]
    with pytest.raises(EddywatchError, match=f"--device is cuda, but .*{TOO_OLD}. Use auto or"):
        device_of("cuda")
    assert gpu.trials == 1


def test_a_group_can_rule_out_a_sound_gpu_while_it_lasts(gpu, caplog):
    with ruling_out_gpu("on worker 1, torch finds no CUDA GPU"):
        assert device_of("auto") == CPU
    assert "on worker 1" in caplog.text
    assert device_of("auto").type == "cuda"


def test_a_sound_device_passes_and_the_trial_leaves_the_random_numbers_alone(device):
    before = torch.get_rng_state()
    with torch.inference_mode():
        try_device(device)
    assert torch.equal(torch.get_rng_state(), before)


def with_wrong_gradients(values):
    return 2 * values - values.detach()


@pytest.mark.parametrize(
    ("owner", "method", "spoil", "cause"),
    [
        *(
            (kind, "loss", with_wrong_gradients, f"{name}'s gradients")
            for name, kind in STATIC_DETECTORS.items()
        ),
        *((kind, "forward", torch.neg, f"{name}'s") for name, kind in STATIC_DETECTORS.items()),
        (DynGCN, "_temporal", with_wrong_gradients, "dyngcn's gradients"),
        (DynGCN, "_temporal", lambda values: values * torch.nan, "dyngcn's gradients"),
    ],
)
def test_a_device_that_computes_wrongly_fails(monkeypatch, owner, method, spoil, cause):
    results, sound = device_trial._results, getattr(owner, method)

    def spoiled_after_the_first(device):
        yield from results(device)
        monkeypatch.setattr(owner, method, lambda *given: spoil(sound(*given)))

    monkeypatch.setattr(device_trial, "_results", spoiled_after_the_first)
    with pytest.raises(ValueError, match=f"{cause}.* differ from the CPU's"):
        try_device(CPU)
