"""The two errors that users see. Each message is a sentence that names the cause and the remedy."""


class BadInput(Exception):
    """An argument, setting or file is wrong. The command exits with status 2."""


class Stopped(Exception):
    """The work cannot go on, and nothing is lost. The command exits with status 1."""
