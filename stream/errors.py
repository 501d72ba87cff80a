"""The one kind of error that is the user's to fix."""


class EddywatchError(Exception):
    """A cause that a user can act on. The command line prints it without a traceback."""


class WorkerLost(EddywatchError):
    """Another worker died, hung or was cut off. Only a new group can go on."""
