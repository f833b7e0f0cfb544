"""Search on a model's zeros: clause learning, and counting with components and a cache."""
