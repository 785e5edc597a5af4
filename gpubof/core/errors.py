"""Errors that a user can mend. The command line prints these without a traceback."""


class UserError(ValueError):
    """A mistake in the settings or the input; the message says what to change.

    Examples
    --------
    >>> from gpubof import BagOfFeatures, UserError
    >>> try:
    ...     BagOfFeatures().fit([])
    ... except UserError as error:
    ...     print(error)
    there are no images to fit to
    """


class UnreadableImage(UserError):
    """A file whose bytes are no picture that can be decoded here.

    Parameters
    ----------
    path : str
        The file.
    reason : str
        What is wrong with it, in words that follow its name.

    Examples
    --------
    >>> from gpubof import UnreadableImage
    >>> print(UnreadableImage("cat.jpg", "is truncated"))
    cat.jpg is truncated
    """

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path} {self.reason}"


class RefusedFile(UnreadableImage):
    """A file that is not damaged, but cannot be used. A run stops at it and does not skip it."""


class TooLarge(RefusedFile):
    """A picture over the limit of pixels."""


class BadSetting(UserError):
    """A setting of the wrong type or out of its range.

    Parameters
    ----------
    key : str
        The setting's name.
    value : object
        What it was given.
    allowed : str
        What it takes, in words.

    Examples
    --------
    >>> from gpubof import BadSetting
    >>> print(BadSetting("radius", -1, "a number above 0").under("selection"))
    selection.radius=-1 is not allowed: expected a number above 0
    """

    def __init__(self, key: str, value: object, allowed: str) -> None:
        super().__init__(key, value, allowed)
        self.key = key
        self.value = value
        self.allowed = allowed

    def __str__(self) -> str:
        return f"{self.key}={self.value!r} is not allowed: expected {self.allowed}"

    def under(self, group: str) -> "BadSetting":
        """The same error, with the stage's name before the key.

        Parameters
        ----------
        group : str
            Such as `selection`. An empty one leaves the key as it is.
        """
        return BadSetting(f"{group}.{self.key}" if group else self.key, self.value, self.allowed)


class ResultWarning(UserWarning):
    """Something that whoever reads the result should know. A run lists these in `result.json`.

    Examples
    --------
    >>> import warnings
    >>> from gpubof import ResultWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", ResultWarning)  # stop where a result would be doubtful
    """
