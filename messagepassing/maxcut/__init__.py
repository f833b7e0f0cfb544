"""Binary pairwise MAP as a maximum cut: its cycle relaxation, and the search for good cuts."""
