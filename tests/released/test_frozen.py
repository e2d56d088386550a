"""What has been released is never changed. If this fails, restore the file: do not update its digest."""

import hashlib
from pathlib import Path

ROOT = Path(__file__).parents[2]
FROZEN = [
    "src/**/0001_schema.py",
    "tests/durability/histories/0.1.0/*",
    "tests/released/0.1.0/**/*.*",
]


def test_the_first_migration_and_what_0_1_0_stored_keep_their_bytes():
    pinned = dict(
        line.split()[::-1] for line in Path(__file__).with_name("SHA256SUMS").read_text().splitlines()
    )
    files = [path for pattern in FROZEN for path in ROOT.glob(pattern)]
    found = {str(path.relative_to(ROOT)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    assert found == pinned
