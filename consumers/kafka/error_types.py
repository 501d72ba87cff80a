"""kafka-python's errors, sorted by what a caller should do about them."""

from collections.abc import Iterator

from kafka import errors

PERMANENT = (
    errors.InvalidConfigurationError,
    errors.InvalidPartitionsError,
    errors.InvalidRecordError,
    errors.InvalidReplicationFactorError,
    errors.InvalidRequestError,
    errors.InvalidTimestampError,
    errors.InvalidTopicError,
    errors.InvalidTransactionTimeoutError,
    errors.PolicyViolationError,
    errors.UnsupportedCodecError,
    errors.UnsupportedCompressionTypeError,
    errors.UnsupportedForMessageFormatError,
    errors.UnsupportedVersionError,
)
"""These would come again on any connection."""

FENCED = (errors.ProducerFencedError, errors.InvalidProducerEpochError)
"""The second is what a partition's leader says when the takeover falls within a transaction."""

TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)

MISSING_ACLS = {
    errors.TopicAuthorizationFailedError: "Read on each topic that it reads, Write on each topic"
    " that it writes, and Create on each topic that it has to create",
    errors.GroupAuthorizationFailedError: "Read on the group that --name names",
    errors.TransactionalIdAuthorizationFailedError: "Write on the transactional id that --name"
    " names",
    # This is how a producer that may write to no topic is refused.
    errors.ClusterAuthorizationFailedError: "Write on the topic",
}


def is_caused_by(error: BaseException, *types: type) -> bool:
    return any(isinstance(each, types) for each in _chain(error))


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error and those that it wraps. The producer passes an earlier one as an argument."""
    yield error
    for inner in (*error.args, error.__cause__):
        if isinstance(inner, BaseException):
            yield from _chain(inner)
