"""Choosing a device. Where a test needs a GPU that fails, the CPU plays it."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.static_data import STATIC_DETECTORS
from eddywatch.consumers.engine import devices
from eddywatch.consumers.engine.devices import DeviceChooser, device_of, ruling_out_gpu
from eddywatch.consumers.engine.setup import recipe_of
from eddywatch.consumers.settings import EngineSettings
from eddywatch.models import device_trial
from eddywatch.models.device_trial import try_device
from eddywatch.models.dyngcn import DynGCN
from eddywatch.models.scorer import Scorer
from eddywatch.stream.errors import EddywatchError
from eddywatch.stream.times import DAY_US
from tests.streams import CPU, snapshots
from tests.trained import engine_for, run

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


def test_a_restart_keeps_the_choice(gpu):
    before, after = DeviceChooser("auto"), DeviceChooser("auto")
    before.take(50_000)
    after.restore(before.state())
    after.take(100)
    assert after.device.type == "cuda"


def chosen(name, sizes):
    chooser = DeviceChooser(name)
    return [chooser.take(size) or chooser.device.type for size in sizes]


def test_auto_has_the_gpu_only_while_windows_are_large(gpu):
    assert chosen("auto", [100] * 20 + [20_000] + [100] * 20) == ["cpu"] * 41
    assert chosen("auto", [10_000] * 6) == ["cpu"] * 4 + ["cuda"] * 2
    assert chosen("auto", [1_000_000] + [100] * 10) == ["cuda"] * 10 + ["cpu"]
    assert chosen("auto", [3000] * 20 + [50_000] + [3000] * 20) == ["cpu"] * 20 + ["cuda"] * 21
    assert chosen("cuda", [1]) + chosen("cpu", [1_000_000]) == ["cuda", "cpu"]


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [("auto", 4000, "cpu"), ("auto", 6000, "cuda"), ("cuda", 1, "cuda")],
)
def test_so_has_training(gpu, name, size, expected):
    recipe = recipe_of(EngineSettings(device=name), DAY_US)
    assert recipe.for_sizes([size] * 3).device.type == expected


def test_scores_go_on_across_a_move_there_and_back(monkeypatch, village, model, device):
    windows, other = village[0][:6], torch.device(device.type, 0)  # cpu:0 is not cpu
    expected = run(engine_for(model), windows)
    monkeypatch.setattr(devices, "device_of", lambda _: other)
    engine, results = engine_for(model, device="auto"), []
    for window, is_large in zip(windows, [False, False, True, True, False, False], strict=True):
        for name in "GPU_FROM", "CPU_BELOW":
            monkeypatch.setattr(devices, name, 0 if is_large else 10**9)
        results += engine.push(window)
        assert engine.device == (other if is_large else CPU)
    errors = np.concatenate([a.score - b.score for a, b in zip(results, expected, strict=True)])
    assert np.quantile(abs(errors), 0.99) < 2e-3 if device.type == "cuda" else not errors.any()


def test_stragglers_do_not_move_the_graph(monkeypatch, village, plain_model):
    window, other = village[0][0], torch.device("cpu", 0)
    monkeypatch.setattr(devices, "device_of", lambda _: other)
    for name in "GPU_FROM", "CPU_BELOW":
        monkeypatch.setattr(devices, name, 2)
    engine = engine_for(plain_model.only(["arrival", "patterns"]), device="auto")
    for rows in slice(10, None), *(slice(at, at + 1) for at in range(10)):
        engine.push(replace(window, transactions=window.transactions[rows]))
        assert engine.device == other


@pytest.mark.cuda
@torch.inference_mode()
def test_scoring_a_window_seldom_waits_for_the_gpu(village, plain_model):
    scorer = Scorer(plain_model, gpu := torch.device("cuda"))
    for snapshot in snapshots(village[0][:12], gpu):
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                scorer.advance(scorer.score(snapshot))
            finally:
                torch.cuda.set_sync_debug_mode("default")
    assert 0 < sum("synchronizing" in str(each.message) for each in caught) <= 30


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
