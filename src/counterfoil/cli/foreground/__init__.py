"""The commands that stay up: their stack, their signals and what they say meanwhile."""
