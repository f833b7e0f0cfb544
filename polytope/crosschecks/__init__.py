"""Independent routes to the same answer, held against each other."""
