"""What to simulate. `--help` loads this module, so it imports nothing heavy."""

from pydantic import BaseModel, Field


class SimulationSettings(BaseModel, frozen=True, validate_default=True):
    people: int = Field(
        2000, ge=50, le=1_000_000, description="People in the town. Businesses come on top."
    )
    days: int = Field(120, ge=1, le=36_500, description="Days to simulate.")
    scheme_rate: float = Field(
        0.35,
        ge=0,
        le=20,
        description="Laundering schemes begun a day for each 1,000 people. 0 gives clean traffic.",
    )
