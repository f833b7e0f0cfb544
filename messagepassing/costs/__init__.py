"""Searches on cost networks, whose tables are whole numbers that are not negative."""
