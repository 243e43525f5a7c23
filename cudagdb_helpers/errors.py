"""The errors that reach the user as one line."""


class FaultError(Exception):
    """Something went wrong that the message explains in full."""


class InputError(FaultError):
    """Bad usage or a bad file: exit status 2."""


class UnavailableError(FaultError):
    """A value can't be had. The message completes "unavailable, because ..."."""


def lowered(sentence: str) -> str:
    """A message made fit to follow "because"."""
    return sentence[:1].lower() + sentence[1:]
