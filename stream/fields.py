"""Where a user's records keep each part of a transaction, and how to read it."""

from pydantic import BaseModel, Field


class Fields(BaseModel, frozen=True, validate_default=True):
    src: str = Field("src", description="The sender's field.")
    dst: str = Field("dst", description="The receiver's field.")
    ts: str = Field("ts", description="The field with the time.")
    amount: str = Field("amount", description="The field with the amount.")
    id: str = Field("id", description="The field with the transaction's id.")
    label: str = Field("label", description="A file's column of labels: 0, 1 or empty.")
