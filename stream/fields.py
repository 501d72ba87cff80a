"""The field mapping: where a user's records keep each part of a transaction.

A "part" is one of `src`, `dst`, `ts`, `amount`, `id`, `currency`, `status`, `label` and `label_ts`,
or the column of an attribute or an entity, such as `entity.device`.
"""

from collections.abc import Collection
from datetime import UTC, tzinfo
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, SecretStr, model_validator

from eddywatch.stream import field_types
from eddywatch.stream.currencies import is_iso_code
from eddywatch.stream.field_lists import (
    ATTRIBUTE,
    field_list,
    fields_by_column,
    fold,
    group_and_name,
)

REQUIRED = ("src", "dst", "ts")
OPTIONAL = ("amount", "id", "currency", "status")
LABELS = ("label", "label_ts")
TIMES = ("ts", "label_ts")
MEANING = {*REQUIRED, *OPTIONAL, "src_namespace", "dst_namespace", "timezone", "date_order"}
MEANING |= {"kafka_time", "decimal_mark", "step", "ts_format", "negative"}
MEANING |= {"minor_units", "failed", "attributes", "entities"}
"""The settings that decide what a record means."""


def flag(setting: str) -> str:
    """How a setting is written on the command line."""
    return "--" + setting.replace("_", "-")


class Fields(BaseModel, frozen=True, validate_default=True, hide_input_in_errors=True):
    """A field mapping: the fields that hold each part of a transaction, and how to read them.

    A field is a name, a dotted path such as `payer.iban`, or a column number from 1. Several are
    joined by `+`, as in `bank+account`. Each argument is also a flag of the command line.

    Args:
        src, dst, ts: The fields of the sender, the receiver and the time.
        amount, id: The fields of the amount and the transaction's id, or "none".
        label, label_ts: A file's columns of labels and of when each became known, or "none".
        currency: The field of the amount's currency. "auto" takes a field named `currency`, or else
            a code or sign in the amount's text. A code such as "EUR" is the currency of every
            amount that names no other, and "none" ignores currencies.
        minor_units: Whether amounts count the currency's minor unit, such as cents.
        status: The field that says how a payment ended. With `failed`, the default is `status`.
        failed: The statuses that mean that no money moved, such as "declined,expired".
        attributes: Up to 16 fields that describe a transaction, such as "channel,country".
            `country=card.issuer.country` gives one a name. These lists may also be Python lists.
        entities: Up to 8 fields that name something which accounts can share, such as a device.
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
        >>> Fields(attributes="country,channel", entities="device=client.id").columns
        ['attribute.channel', 'attribute.country', 'entity.device']
    """

    src: field_types.Joined = Field(
        "src",
        description="The sender's field: a name, a dotted path, a column number from 1, "
        "or several of them as bank+account.",
    )
    dst: field_types.Joined = Field("dst", description="The receiver's field.")
    ts: field_types.Joined = Field(
        "ts", description="The field with the time, or several as date+time."
    )
    amount: field_types.Sum = Field(
        "amount", description="The field with the amount, several to add as in+out, or none."
    )
    id: field_types.Joined = Field(
        "id", description="The field with the transaction's id, or none."
    )
    label: field_types.Single = Field(
        "label", description="A file's column of labels (0, 1 or empty), or none."
    )
    label_ts: field_types.Single = Field(
        "label_ts", description="A file's column with the time each label became known, or none."
    )

    currency: field_types.Single = Field(
        "auto",
        description="The field with the currency, a code such as EUR for amounts that name none, "
        "or none. auto takes a field named currency, or else a code or sign in the amount.",
    )
    minor_units: bool = Field(
        False, description="Amounts count minor units by ISO 4217, such as cents."
    )
    status: field_types.Single = Field(
        "", description="The field that says how a payment ended. With --failed, default: status."
    )
    failed: field_types.Statuses = Field(
        "", description="The statuses that mean that no money moved, as declined,expired."
    )
    attributes: field_types.Attributes = Field(
        "",
        description="Up to 16 fields that describe a transaction, as channel,country. "
        "NAME=FIELD gives one a name.",
    )
    entities: field_types.Entities = Field(
        "",
        description="Up to 8 fields that name something which accounts can share, as device,ip.",
    )

    src_namespace: field_types.Namespace = Field(
        "", description="A prefix for senders, where user 17 is not merchant 17."
    )
    dst_namespace: field_types.Namespace = Field("", description="A prefix for receivers.")

    timezone: field_types.Zone = Field(
        "UTC", description="The zone of times that name none, such as Europe/Berlin."
    )
    date_order: Literal["auto", "day-first", "month-first", "year-first"] = Field(
        "auto", description="How to read 03/04/2026 or 26/03/04. auto asks where it cannot tell."
    )
    ts_format: field_types.TimeFormat = Field(
        None, description="A strptime format, such as %y%m%d%H%M%S, for times in another form."
    )
    step: field_types.Step = Field(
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
    separator: field_types.Separator = Field(
        None, description="A CSV file's separator, such as ; or tab. Default: sniffed."
    )
    encoding: field_types.Encoding = Field(
        "utf-8", description="A text file's encoding, such as cp1252 or utf-16."
    )

    schema_registry: field_types.Url = Field(
        None, description="The URL of the Schema Registry for a topic in Avro."
    )
    schema_registry_user: str | None = Field(None, description="The registry's user or API key.")
    schema_registry_password: SecretStr | None = Field(
        None, description="The registry's password or API secret."
    )
    schema_registry_ca: field_types.PemPath = Field(
        None, description="A PEM file of the authorities that sign the registry's certificate."
    )

    def sources(self, part: str) -> list[str]:
        """The fields that a part is read from: none, one or several.

        Several are joined, except for the currency, which is in the first of them that has one.
        """
        mapping = self.mapping(part)
        if part in (*OPTIONAL, *LABELS) and mapping.lower() in ("", "none"):
            return []
        if part == "currency" and (mapping == "auto" or self.usual_currency):
            return self._beside_the_amount("currency")
        sources = [source.strip() for source in mapping.split("+")]
        is_sum = part == "amount" and len(sources) > 1
        return [source.removeprefix("-") for source in sources] if is_sum else sources

    @property
    def amount_signs(self) -> list[int]:
        """For each of the amount's fields, -1 if it is subtracted, as in credit+-debit, or 1."""
        return [-1 if source.strip().startswith("-") else 1 for source in self.amount.split("+")]

    @property
    def columns(self) -> list[str]:
        """The `attribute.*` and `entity.*` columns that this mapping gives, in order."""
        return list(fields_by_column(self.attributes, self.entities))

    @property
    def failed_statuses(self) -> list[str]:
        """The values of --failed, as `fold_status` writes them."""
        return self.failed.split(",") if self.failed else []

    @property
    def usual_currency(self) -> str | None:
        """The currency of amounts that name none, if --currency is a code and not a field."""
        return self.currency if is_iso_code(self.currency) else None

    def mapping(self, part: str) -> str:
        """The field that a part is mapped to, as the user wrote it."""
        if "." in part:
            return fields_by_column(self.attributes, self.entities)[part]
        if part == "status" and self.failed:
            return self.status or "status"
        return str(getattr(self, part))

    def flag_of(self, part: str) -> str:
        """The flag that maps a part."""
        return flag(group_and_name(part)[0] if "." in part else part)

    def is_mapped(self, part: str) -> bool:
        """Whether the user asked for a part's field, so that input without it is an error."""
        if part == "currency" and self.usual_currency:
            return False
        return "." in part or self.mapping(part) != Fields.model_fields[part].default

    def is_default(self, setting: str) -> bool:
        return bool(getattr(self, setting) == Fields.model_fields[setting].default)

    def with_default_names(self, parts: Collection[str]) -> Self:
        """A copy that looks for these parts under their default names.

        That of an attribute or an entity is the last key of its name: `channel` for
        `after.channel`. An amount under the default name is positive, and in major units.
        """
        mapped = [part for part in parts if self.is_mapped(part) and self.sources(part)]
        changes: dict[str, object] = {part: part for part in mapped if "." not in part}
        if "amount" in changes:
            negative = "refund" if self.negative == "refund" else "auto"
            changes |= {"negative": negative, "minor_units": False}
        lists: dict[str, list[str]] = {}
        for column in self.columns:
            group, name = group_and_name(column)
            source = name.rpartition(".")[2]
            if column not in mapped or fold(source) in self._label_fields:
                source = self.mapping(column)
            lists.setdefault(group, []).append(f"{name}={source}")
        changes |= {group: field_list(group, listed) for group, listed in lists.items()}
        return self.model_copy(update=changes)

    @property
    def _label_fields(self) -> dict[str, str]:
        return {fold(source): part for part in LABELS for source in self.sources(part)}

    def _beside_the_amount(self, name: str) -> list[str]:
        """For the amount `after.sum.value`: `after.sum.NAME`, `after.NAME` and `NAME`."""
        parents = "".join(self.sources("amount")[:1]).split(".")[:-1]
        return [".".join([*parents[:depth], name]) for depth in range(len(parents), -1, -1)]

    @property
    def zone(self) -> tzinfo:
        return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)

    @model_validator(mode="after")
    def _settings_have_their_fields(self) -> Self:
        if self.failed and not self.sources("status"):
            raise ValueError("--failed needs the field that holds those values, as --status FIELD")
        if self.minor_units and not self.sources("currency"):
            raise ValueError(
                "--minor-units needs each amount's currency, so give --currency a field, "
                "or a code such as EUR"
            )
        return self

    @model_validator(mode="after")
    def _each_field_has_one_use(self) -> Self:
        attributes = [column for column in self.columns if column.startswith(ATTRIBUTE)]
        described = {fold(group_and_name(column)[1]) for column in attributes}
        described |= {fold(self.mapping(column)) for column in attributes}
        for column in self.columns[len(attributes) :]:
            for name in group_and_name(column)[1], self.mapping(column):
                if fold(name) in described:
                    raise ValueError(f"{name!r} is in both --attributes and --entities. Keep one")
        for part in ("status", *self.columns):
            for source in self.sources(part):
                if label := self._label_fields.get(fold(source)):
                    raise ValueError(self.label_as_input(part, label))
        return self

    def label_as_input(self, part: str, label: str) -> str:
        """Why a part cannot be read from the field of `label` or `label_ts`."""
        return (
            f"{self.mapping(part)!r} ({self.flag_of(part)}) is also the field of {flag(label)}, "
            f"which no score may depend on. Leave it out, or set {flag(label)} none"
        )

    @model_validator(mode="after")
    def _statement_has_one_namespace(self) -> Self:
        if self.negative == "statement" and self.src_namespace != self.dst_namespace:
            raise ValueError(
                "with --negative statement an account both sends and receives, "
                "so leave out --src-namespace and --dst-namespace"
            )
        return self
