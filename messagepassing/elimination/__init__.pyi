from .bucket_elimination import eliminate as eliminate, exact as exact, warm_up as warm_up
from .junction_trees import bucket_tree as bucket_tree, junction_tree as junction_tree
from .orders import Order as Order, elimination_order as elimination_order, measure_order as measure_order
