"""Large pairwise models whose edges share tables, in memory that goes with edges times labels.

The checker imports `field`, so this file imports nothing.
"""
