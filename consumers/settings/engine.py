"""Settings for training, scoring and the alert budget."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from eddywatch.models import registry
from eddywatch.models.registry import DETECTOR_NAMES
from eddywatch.stream.store.memory import DEFAULT_CAPACITY
from eddywatch.stream.thresholds import ThresholdSetting
from eddywatch.stream.times import DAY_US, Duration

DEFAULT_LABEL_DELAY_US = 30 * DAY_US
"""About as long as most chargebacks take."""

_OPTION = re.compile(r"(\w+)\.(\w+)=([^,]*)")


class ModelSettings(BaseModel, frozen=True, validate_default=True):
    """The settings that training needs."""

    window: Duration | None = Field(
        None,
        gt=0,
        description="How often the window pass runs. Its graph has the last ten windows. Default: "
        "the model's, else for a file one that gives one or two hundred windows, else 10m.",
    )
    horizon: Duration | None = Field(
        None,
        gt=0,
        description="How far back the arrival pass looks. Default: the model's, else 10d, or ten "
        "windows if that is longer.",
    )
    label_delay: Duration | None = Field(
        None,
        description="How long after its transaction a label without a label_ts becomes known. "
        "Default: the model's, else 30d.",
    )
    ignore_labels: bool = Field(False, description="Train as if the history had no labels.")
    detectors: str = Field(
        ",".join(DETECTOR_NAMES),
        description="The detectors that run, of which trees and schemes join in only with "
        "labels. It also takes installed detectors, and `default` for the built-in ones. "
        "Unless it is set, a --model runs all of its own.",
    )
    detector_options: str | None = Field(
        None, description="Installed detectors' parameters for training, as NAME.KEY=VALUE,..."
    )
    reporting_threshold: ThresholdSetting = Field(
        10_000,
        description="The amount that structuring stays just under. A currency may have its own, "
        "as in 10000,JPY=1000000.",
    )
    rates: Path | None = Field(
        None,
        description="A CSV file of exchange rates: currency, rate (one unit's worth in the base "
        "currency) and optionally date. `run` follows its changes. Default: each currency is "
        "judged on its own.",
    )
    account_memory: int | None = Field(
        None,
        ge=20,
        le=10**9,
        description="Silent windows before an account is forgotten. Default: 100 days' worth, "
        "and at least 100.",
    )
    pair_memory: int | None = Field(
        None,
        ge=10,
        le=10**9,
        description="Silent windows before two accounts are strangers again. Default: 40 days' "
        "worth, and at least 40.",
    )
    capacity: int = Field(
        DEFAULT_CAPACITY,
        ge=1000,
        le=400_000_000,
        description="The most accounts that are remembered, and the most transactions. Five times "
        "as many pairs are. Past that, the oldest are forgotten early.",
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where to compute. auto takes a CUDA GPU for large windows."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds training and the simulator.")

    @property
    def chosen_detectors(self) -> tuple[str, ...]:
        return tuple(self.detectors.split(","))

    @property
    def options_by_detector(self) -> dict[str, dict[str, str]]:
        options: dict[str, dict[str, str]] = {}
        for detector, key, value in _OPTION.findall(self.detector_options or ""):
            options.setdefault(detector, {})[key] = value
        return options

    @field_validator("detectors", mode="before")
    @classmethod
    def _known_detectors(cls, given: object) -> str:
        listed = given if isinstance(given, list) else str(given).split(",")
        typed = (str(name).strip().lower().replace("-", "") for name in listed)
        names = [
            each for name in typed for each in (DETECTOR_NAMES if name == "default" else [name])
        ]
        return ",".join(dict.fromkeys(map(_known_detector, names)))

    @field_validator("detector_options", mode="before")
    @classmethod
    def _options_in_order(cls, given: object) -> str | None:
        """TOML may give a table of tables."""
        if isinstance(given, dict) and all(isinstance(each, dict) for each in given.values()):
            given = ",".join(
                f"{d}.{key}={v}" for d, keys in given.items() for key, v in keys.items()
            )
        options = sorted(each.strip() for each in str(given).split(",")) if given else []
        for each in options:
            if not (match := _OPTION.fullmatch(each)):
                raise ValueError(f"expected DETECTOR.KEY=VALUE, got {each!r}")
            if _known_detector(match[1]) == "structuring":
                raise ValueError("structuring's threshold is set with --reporting-threshold")
        return ",".join(options) or None


def _known_detector(name: str) -> str:
    if not registry.is_built_in(name) and name not in (known := registry.available()):
        (near,) = get_close_matches(name, known, 1, 0)
        raise ValueError(f"there is no detector {name!r}. The nearest is {near}.")
    return name


class AlertSettings(BaseModel, frozen=True, validate_default=True):
    """The settings of the alert budget, the allow-list and the rules."""

    alert_rate: float = Field(
        0.001, gt=0, le=1, description="The ceiling on alerts, as a share of transactions."
    )
    alerts_per_day: float | None = Field(
        None, gt=0, lt=1e12, description="The ceiling as alerts a day, in place of --alert-rate."
    )
    alert_carry_over: int = Field(
        100, ge=0, description="The most unspent alerts that are saved up for a burst."
    )
    alert_threshold: float | None = Field(
        None,
        gt=0,
        le=1,
        description="Alert on every score from this up, in place of the budget. Only a flood of "
        "thousands in one window is cut short.",
    )
    graphucb_swaps: bool = Field(
        False,
        description="Let GraphUCB swap up to a fifth of the alerts for near misses, going by "
        "analysts' verdicts.",
    )
    allow_list: Path | None = Field(
        None, description="A TOML file of accounts that raise no alerts. `run` follows its changes."
    )
    rules: Path | None = Field(
        None, description="A TOML file of rules and a watch-list. `run` follows its changes."
    )


class EngineSettings(ModelSettings, AlertSettings, frozen=True):
    """The settings of an `Engine`: the flags of the model and the budget, by their keys.

    It reads no variable and no file. Durations are given as text, and held in microseconds.

    Raises:
        pydantic.ValidationError: For a value that the flag would refuse.

    Example:
        >>> settings = EngineSettings(alert_rate=0.005, label_delay="2d", detectors="done,patterns")
        >>> settings.label_delay, settings.chosen_detectors
        (172800000000, ('done', 'patterns'))
    """

    model: Path | None = Field(
        None,
        description="A folder from `eddywatch train`. `run` follows its changes. "
        "Default: learn from the stream itself.",
    )
    refit_every: Duration | None = Field(
        None,
        description="Without --model, the longest time between refits; 0s for none. "
        "Default: 7d, or longer in a thin stream. A young stream also refits whenever it doubles.",
    )
