"""The tightness report: every bound and method on a model, as one self-contained page with its data."""
