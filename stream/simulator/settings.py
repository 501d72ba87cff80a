"""What to simulate. `--help` loads this module, so it imports nothing heavy."""

from pydantic import BaseModel, Field


class SimulationSettings(BaseModel, frozen=True, validate_default=True):
    """The size of a simulation, and how much fraud it has.

    Args:
        people: The people in the town, from 50 to 1,000,000. Businesses come on top.
        days: The days to simulate, from 1 to 36,500.
        scheme_rate: The schemes begun a day for each 1,000 people, from 0 to 20.
        whole_record: Whether payments have a currency, a status, attributes and entities.

    Raises:
        pydantic.ValidationError: If a value is out of its range.

    Example:
        >>> from eddywatch.stream.simulator.settings import SimulationSettings
        >>> SimulationSettings(people=500)
        SimulationSettings(people=500, days=120, scheme_rate=0.35, whole_record=False)
    """

    people: int = Field(
        2000, ge=50, le=1_000_000, description="People in the town. Businesses come on top."
    )
    days: int = Field(120, ge=1, le=36_500, description="Days to simulate.")
    scheme_rate: float = Field(
        0.35,
        ge=0,
        le=20,
        description="Schemes of fraud begun a day for each 1,000 people. 0 gives clean traffic.",
    )
    whole_record: bool = Field(
        False,
        description="Add currencies, declines, a channel, a country, a merchant category, a"
        " balance, a device and an IP address.",
    )
