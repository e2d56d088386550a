"""Writing samples in a table."""

import statistics


def cell(values):
    """The median, with the least and the most."""
    if not values:
        return ""
    digits = 1 if max(values) < 100 else 0
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"
