"""Tests that need something which `make test` cannot install."""

import os
import shutil
from pathlib import Path

import pytest

_OTHER_NAMES = {"chromium": ["chromium-browser", "google-chrome"]}


def needs(program):
    """The path of `program`. Without it the test is skipped, or fails in CI."""
    for name in [program, *_OTHER_NAMES.get(program, [])]:
        if path := shutil.which(name):
            return Path(path)
    return unavailable(f"needs {program}, which is not on PATH")


def unavailable(reason):
    """Skip the test, but never in CI, where a skip would hide it for good."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
