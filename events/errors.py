"""The two errors that users see. Each message is a sentence that names the cause and the remedy."""


class BadInput(Exception):
    """An argument, setting or file is wrong. The command exits with status 2."""


class Stopped(Exception):
    """The work cannot go on, and nothing is lost. The command exits with status 1."""


def missing_extra(user: str, extra: str, package: str) -> BadInput:
    return BadInput(f"{user} needs the `{extra}` extra, which is not installed. Run: pip install {package}")
