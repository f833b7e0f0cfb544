"""Weighted mini-buckets (Dechter and Rish 2003; Liu and Ihler 2011), in unverified floating point."""
