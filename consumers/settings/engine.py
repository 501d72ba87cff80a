"""Settings for training, scoring and the alert budget."""

from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from eddywatch.stream.times import DAY_US, Duration

DETECTOR_NAMES = (
    "dyngcn",
    "dominant",
    "done",
    "alarm",
    "specae",
    "fdgars",
    "csgnn",
    "trees",
    "patterns",
)
NEED_LABELS = ("fdgars", "csgnn", "trees")
DEFAULT_LABEL_DELAY_US = 30 * DAY_US


class ModelSettings(BaseModel, frozen=True, validate_default=True):
    """What training needs."""

    window: Duration | None = Field(
        None,
        gt=0,
        description="A window's length. Alerts wait for its end, and the graph remembers ten. "
        "Default: the model's, or for a file one that gives one or two hundred windows.",
    )
    label_delay: Duration | None = Field(
        None,
        description="How long after its transaction a label without a label_ts becomes known. "
        "Default: the model's, else 30d.",
    )
    ignore_labels: bool = Field(False, description="Train as if the history had no labels.")
    detectors: str = Field(
        ",".join(DETECTOR_NAMES),
        description=f"The detectors that run. {', '.join(NEED_LABELS)} join in only with labels.",
    )
    reporting_threshold: float = Field(
        10_000, gt=0, lt=1e30, description="The amount that structuring stays just under."
    )
    account_memory: int | None = Field(
        None,
        ge=20,
        le=10**9,
        description="Silent windows before an account is forgotten. Default: 35 days' worth, "
        "or fewer in heavy traffic, and at least 100.",
    )
    pair_memory: int | None = Field(
        None,
        ge=10,
        le=10**9,
        description="Silent windows before two accounts are strangers again. Default: 35 days' "
        "worth, or fewer in heavy traffic, and at least 40.",
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where to compute. auto takes a CUDA GPU if there is one."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds training and the simulator.")

    @property
    def chosen_detectors(self) -> tuple[str, ...]:
        return tuple(self.detectors.split(","))

    @field_validator("detectors", mode="before")
    @classmethod
    def _known_detectors(cls, given: object) -> str:
        listed = given if isinstance(given, list) else str(given).split(",")
        names = [str(name).strip().lower().replace("-", "") for name in listed]
        for name in names:
            if name not in DETECTOR_NAMES:
                (near,) = get_close_matches(name, DETECTOR_NAMES, 1, 0)
                raise ValueError(f"there is no detector {name!r}. The nearest is {near}.")
        if set(names) <= set(NEED_LABELS):
            raise ValueError("expected at least one detector that works without labels")
        return ",".join(names)


class AlertSettings(BaseModel, frozen=True, validate_default=True):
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
        None, gt=0, le=1, description="Alert on every score from this up, with no ceiling."
    )
    allow_list: Path | None = Field(
        None, description="A TOML file of accounts that raise no alerts. `run` follows its changes."
    )


class EngineSettings(ModelSettings, AlertSettings, frozen=True):
    """What scoring needs."""

    model: Path | None = Field(
        None,
        description="A folder from `eddywatch train`. `run` follows its changes. "
        "Default: learn from the first windows.",
    )
