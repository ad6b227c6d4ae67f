"""External requirements of the tests: programs, and the reference photos."""

import os
from pathlib import Path

import pytest

SHARED_DIRECTORY = Path(__file__).parents[3] / "shared"


def skip_unless_ci(requirement):
    """Skip the test because `requirement` is missing, or fail it in CI, where a skip would go unnoticed."""
    message = f"needs {requirement}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)
