"""Binary linear codes: their models, and decoders that work on whole parity checks. See `docs/codes.md`."""
