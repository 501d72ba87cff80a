"""The errors that a user can act on."""


class EddywatchError(Exception):
    """An error that the user can fix, such as a bad file or setting.

    Its message names the cause and, where there is one, the remedy. The command line prints it
    without a traceback.

    Example:
        >>> from eddywatch.stream.errors import EddywatchError
        >>> from eddywatch.stream.reading import files_of
        >>> try:
        ...     files_of("exports/*.csv")
        ... except EddywatchError as error:
        ...     print(error)
        Cannot use exports/*.csv: no file matches it
    """


class WorkerLost(EddywatchError):
    """An error raised when another worker died, hung or was cut off. The group must restart."""
