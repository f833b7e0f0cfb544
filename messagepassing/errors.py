"""The one exception that blames the caller's input."""


class InputError(ValueError):
    """Bad input. The message is one line that names the place and the cause."""
