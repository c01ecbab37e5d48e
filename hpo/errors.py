"""What hpo raises."""


class UsageError(ValueError):
    """A bad call or config. `key` is the path to the setting at fault, so that a config can give its line."""

    def __init__(self, message: str, *key: str) -> None:
        super().__init__(message)
        self.key = key


class NoScore(UsageError):
    """A run ended well, but gave no score. That fails its trial, and ends the search only if it keeps happening."""


class StoreError(OSError):
    """A study's folder can't be read or written."""


class NoResult(RuntimeError):
    """No trial has succeeded, so there is nothing to recommend."""


class Stop(BaseException):
    """Raised by `trial.report` to end a run. Not an `Exception`, so that a broad `except` lets it pass."""
