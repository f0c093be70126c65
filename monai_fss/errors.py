"""The error that users can mend themselves."""


class InputError(ValueError):
    """A file, folder or option cannot be used. The message is one line that names it and the cause."""
