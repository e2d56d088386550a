"""Run one of the pinned programs, installing it if need be: `python -m counterfoil.programs opa test .`"""

import asyncio
import os
import sys

from counterfoil.core.errors import SetupError
from counterfoil.programs.catalog import PINNED, find

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in PINNED:
        sys.exit(f"Usage: python -m counterfoil.programs {'|'.join(PINNED)} [ARGUMENTS]")
    try:
        program = asyncio.run(find(sys.argv[1]))
    except SetupError as error:
        sys.exit(str(error))
    os.execv(program, sys.argv[1:])
