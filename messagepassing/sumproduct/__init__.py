"""Belief propagation with any regions and counting numbers, and mean field."""
