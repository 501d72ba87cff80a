"""The field mapping: where a user's records keep each part of a transaction.

A "part" is one of `src`, `dst`, `ts`, `amount`, `id`, `label` and `label_ts`.
"""

import io
import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from eddywatch.stream.times import Duration

REQUIRED = ("src", "dst", "ts")
OPTIONAL = ("amount", "id")
LABELS = ("label", "label_ts")
TIMES = ("ts", "label_ts")
MEANING = {*REQUIRED, *OPTIONAL, "src_namespace", "dst_namespace", "timezone", "date_order"}
MEANING |= {"kafka_time", "decimal_mark", "step", "ts_format", "negative"}
"""The settings that decide what a record means."""


def flag(setting: str) -> str:
    """How a setting is written on the command line."""
    return "--" + setting.replace("_", "-")


def refuse_pem_text(path: object) -> object:
    """Refuses PEM text given in place of a path, since an error would quote it, key and all."""
    if any(sign in str(path) for sign in ("-----BEGIN", "LS0tLS1CRUdJTi", "\n")):  # also in base64
        raise ValueError("expected the path of a PEM file, got what looks like its content")
    return path


class Fields(BaseModel, frozen=True, validate_default=True, hide_input_in_errors=True):
    """A field mapping: the fields that hold each part of a transaction, and how to read them.

    A field is a name, a dotted path such as `payer.iban`, or a column number from 1. Several are
    joined by `+`, as in `bank+account`. Each argument is also a flag of the command line.

    Args:
        src, dst, ts: The fields of the sender, the receiver and the time.
        amount, id: The fields of the amount and the transaction's id, or "none".
        label, label_ts: A file's columns of labels and of when each became known, or "none".
        src_namespace, dst_namespace: Prefixes that keep senders and receivers apart, where user 17
            is not merchant 17.
        timezone: The zone of times that name none, such as "Europe/Berlin".
        date_order: How to read 03/04/2026: "day-first", "month-first", "year-first" or "auto".
        ts_format: A `strptime` format, for times in a form that is not recognised.
        step: The length of a step, such as "1h", where times are step numbers.
        kafka_time: Whether to use Kafka's record time in place of `ts`.
        decimal_mark: "point", "comma" or "auto", for amounts that are written as text.
        negative: What a negative amount means: "refund", "debit", "statement" or "auto".
        file_format: "csv", "jsonl", "parquet", or "auto" to go by the extension.
        separator: A CSV file's separator. By default it is detected.
        encoding: A text file's encoding.
        schema_registry: The URL of the Schema Registry, for a topic in Avro.
        schema_registry_user, schema_registry_password: Its credentials.
        schema_registry_ca: A PEM file of the authorities that sign its certificate.

    Raises:
        pydantic.ValidationError: If a value is invalid, such as an unknown zone.

    Example:
        >>> from eddywatch.stream.reading import Fields
        >>> fields = Fields(src="bank+payer.iban", amount="none", timezone="Europe/Berlin")
        >>> fields.sources("src"), fields.sources("dst"), fields.sources("amount")
        (['bank', 'payer.iban'], ['dst'], [])
    """

    src: str = Field(
        "src",
        description="The sender's field: a name, a dotted path, a column number from 1, "
        "or several of them as bank+account.",
    )
    dst: str = Field("dst", description="The receiver's field.")
    ts: str = Field("ts", description="The field with the time, or several as date+time.")
    amount: str = Field(
        "amount", description="The field with the amount, several to add as in+out, or none."
    )
    id: str = Field("id", description="The field with the transaction's id, or none.")
    label: str = Field("label", description="A file's column of labels (0, 1 or empty), or none.")
    label_ts: str = Field(
        "label_ts", description="A file's column with the time each label became known, or none."
    )

    src_namespace: str = Field(
        "", description="A prefix for senders, where user 17 is not merchant 17."
    )
    dst_namespace: str = Field("", description="A prefix for receivers.")

    timezone: str = Field(
        "UTC", description="The zone of times that name none, such as Europe/Berlin."
    )
    date_order: Literal["auto", "day-first", "month-first", "year-first"] = Field(
        "auto", description="How to read 03/04/2026 or 26/03/04. auto asks where it cannot tell."
    )
    ts_format: str | None = Field(
        None, description="A strptime format, such as %y%m%d%H%M%S, for times in another form."
    )
    step: Duration | None = Field(
        None, description="The length of a step, where times are step numbers."
    )
    kafka_time: bool = Field(
        False, description="On a topic, use Kafka's record time in place of a time field."
    )
    decimal_mark: Literal["auto", "point", "comma"] = Field(
        "auto", description="The decimal mark of amounts that are written as text."
    )
    negative: Literal["auto", "refund", "debit", "statement"] = Field(
        "auto",
        description="What a negative amount is: a refund, a payment (debit), or on a statement "
        "money that goes out. auto takes a few for refunds, and asks where most are negative.",
    )

    file_format: Literal["auto", "csv", "jsonl", "parquet"] = Field(
        "auto", description="A file's format. auto goes by its extension."
    )
    separator: str | None = Field(
        None, description="A CSV file's separator, such as ; or tab. Default: sniffed."
    )
    encoding: str = Field("utf-8", description="A text file's encoding, such as cp1252 or utf-16.")

    schema_registry: str | None = Field(
        None, description="The URL of the Schema Registry for a topic in Avro."
    )
    schema_registry_user: str | None = Field(None, description="The registry's user or API key.")
    schema_registry_password: SecretStr | None = Field(
        None, description="The registry's password or API secret."
    )
    schema_registry_ca: str | None = Field(
        None, description="A PEM file of the authorities that sign the registry's certificate."
    )

    def sources(self, part: str) -> list[str]:
        """The fields that a part is read from: none, one or several."""
        mapping = getattr(self, part)
        if part not in REQUIRED and mapping.lower() in ("", "none"):
            return []
        sources = [source.strip() for source in mapping.split("+")]
        is_sum = part == "amount" and len(sources) > 1
        return [source.removeprefix("-") for source in sources] if is_sum else sources

    @property
    def amount_signs(self) -> list[int]:
        """For each of the amount's fields, -1 if it is subtracted, as in credit+-debit, or 1."""
        return [-1 if source.strip().startswith("-") else 1 for source in self.amount.split("+")]

    def is_default(self, setting: str) -> bool:
        return bool(getattr(self, setting) == Fields.model_fields[setting].default)

    @property
    def zone(self) -> tzinfo:
        return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)

    @field_validator(*REQUIRED, *OPTIONAL, *LABELS, mode="before")
    @classmethod
    def _column_number(cls, mapping: object) -> object:
        return str(mapping) if type(mapping) is int else mapping

    @field_validator(*REQUIRED, "id")
    @classmethod
    def _no_empty_source(cls, mapping: str) -> str:
        if not all(source.strip() for source in mapping.split("+")):
            raise ValueError(f"expected a field, or several as bank+account, got {mapping!r}")
        return mapping

    @field_validator("amount")
    @classmethod
    def _no_empty_term(cls, mapping: str) -> str:
        if "+" in mapping and not all(source.strip(" -") for source in mapping.split("+")):
            raise ValueError(f"expected a field, or several as in+out, got {mapping!r}")
        return mapping

    @field_validator(*LABELS)
    @classmethod
    def _one_source(cls, mapping: str) -> str:
        if "+" in mapping:
            raise ValueError(f"expected one field, got {mapping!r}")
        return mapping

    @field_validator("src_namespace", "dst_namespace")
    @classmethod
    def _plain_word(cls, namespace: str) -> str:
        if namespace and not (namespace.isascii() and namespace.replace("-", "_").isidentifier()):
            raise ValueError(f"expected a word such as user or merchant, got {namespace!r}")
        return namespace

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            return name if name == "UTC" else ZoneInfo(name).key
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"expected a zone such as Europe/Berlin, got {name!r}") from None

    @field_validator("ts_format")
    @classmethod
    def _whole_format(cls, format: str | None) -> str | None:
        if not format:
            return None
        if "%Z" in format:  # strptime reads it by the machine's own zone, and then drops it
            raise ValueError(
                "expected %z, or the zone's letters as they are and --timezone, not %Z"
            )
        moment, is_whole = datetime(2026, 11, 23, 14, tzinfo=UTC), False
        with suppress(ValueError, re.error):
            back = datetime.strptime(moment.strftime(format), format)  # noqa: DTZ007
            is_whole = (back.year, back.month) == (2026, 11) and back.hour in (0, 14)
        if not is_whole:
            raise ValueError(
                "expected a strptime format with a year and a month, and %p with any %I, "
                f"such as %y%m%d%H%M%S, got {format!r}"
            )
        return format.strip()

    @model_validator(mode="after")
    def _statement_has_one_namespace(self) -> Self:
        if self.negative == "statement" and self.src_namespace != self.dst_namespace:
            raise ValueError(
                "with --negative statement an account both sends and receives, "
                "so leave out --src-namespace and --dst-namespace"
            )
        return self

    @field_validator("step")
    @classmethod
    def _positive_step(cls, step_us: int | None) -> int | None:
        if step_us == 0:
            raise ValueError("expected a step longer than 0s")
        return step_us

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        if separator in ("tab", "\\t"):
            return "\t"
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"expected one character such as ; or the word tab, got {separator!r}")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return io.TextIOWrapper(io.BytesIO(), name).encoding
        except LookupError:
            raise ValueError(f"expected an encoding such as cp1252, got {name!r}") from None

    @field_validator("schema_registry_ca", mode="before")
    @classmethod
    def _only_a_path(cls, path: object) -> object:
        return refuse_pem_text(path)

    @field_validator("schema_registry")
    @classmethod
    def _url_without_secrets(cls, url: str | None) -> str | None:
        if url is not None and (not url.startswith(("http://", "https://")) or "@" in url):
            raise ValueError(
                "expected an http:// or https:// URL with no password in it; "
                "use --schema-registry-user and EDDYWATCH_SCHEMA_REGISTRY_PASSWORD"
            )
        return url
