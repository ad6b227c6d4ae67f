"""The exception that commands report as a message instead of a traceback."""


class UserError(Exception):
    """An error that the user can correct.

    Attributes:
        message: Names the file or setting at fault, the cause and the remedy. It must not contain a secret.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
