"""Fast, untrusted searches for proofs. Every bound they offer comes from a rule of the checker."""
