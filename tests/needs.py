import os

import pytest


def need(present, what):
    """Skip for a user who lacks `what`; in CI, which must provide it, fail."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
