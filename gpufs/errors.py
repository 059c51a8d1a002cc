"""The one error that users see."""


class GpufsError(Exception):
    """Something that went wrong, and the way out."""

    status = 1  # for a command to exit with

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}")
        self.cause = cause
        self.fix = fix
