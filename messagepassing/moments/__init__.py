"""The moment matrix of a model's states, and ADMM on the relaxations that keep it positive semidefinite.

The checker reads `indices`, so this file imports nothing.
"""
