"""All the seeded walks, of which `make test` takes the first few. Exits with 1 if one breaks a promise."""

import argparse
from itertools import product

from tests.simulation.stage import open_stage
from tests.simulation.tools import RETRIES
from tests.simulation.walks import SEEDS, UPHEAVALS, walks

parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
parser.add_argument("--retry", nargs="+", choices=RETRIES, default=RETRIES)
parser.add_argument("--upheaval", nargs="+", choices=UPHEAVALS, default=UPHEAVALS)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--seeds", type=int, default=SEEDS, help="how many, for each retry and upheaval")
options = parser.parse_args()

kinds = list(product(options.retry, options.upheaval))
with open_stage() as stage:
    for retry, upheaval in kinds:
        seen = walks(stage, retry, upheaval, range(options.first, options.first + options.seeds))
        print(f"{retry}, {upheaval}:", ", ".join(f"{n} {what}" for what, n in seen.most_common()), flush=True)
print(f"{len(kinds) * options.seeds:,} orders, each with one effect at most, truly reported.")
