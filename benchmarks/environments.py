"""Environments for peers, whose requirements must not meet ours or each other's."""

import functools
import subprocess
import sys
from pathlib import Path

BUILD = Path(__file__).parents[1] / "build"


@functools.cache
def python_with(requirements):
    """The Python of an environment that holds the requirements in this file."""
    uv, home = Path(sys.executable).with_name("uv"), BUILD / f"{requirements.parent.name}-{requirements.stem}"
    python = home / "bin/python"
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, home], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", python, "-r", requirements], check=True)
    return python
