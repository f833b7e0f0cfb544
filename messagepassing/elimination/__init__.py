"""Elimination orders, junction trees, and exact inference in unverified floating point."""

from messagepassing.elimination.bucket_elimination import eliminate, exact, warm_up
from messagepassing.elimination.junction_trees import bucket_tree, junction_tree
from messagepassing.elimination.orders import Order, elimination_order, measure_order
