"""The exceptions."""

import warnings


class Error(Exception):
    """A fault in a program, its data or its device, or a wrong use of this module.

    Its text is the command's diagnostic. `file`, `line` and `column` tell where in a source the
    fault lies, or are None.
    """

    file: str | None
    line: int | None
    column: int | None

    def __init__(self, text: str, place: tuple[str, int, int] | None = None) -> None:
        super().__init__(text)
        self.file, self.line, self.column = place or (None, None, None)

    def __str__(self) -> str:
        return str(self.args[0])


class ArgumentError(Error, TypeError, ValueError):
    """A value of the wrong type or shape."""


class UnknownKey(Error, KeyError):
    """The program has no such field, buffer or variable."""


class UnknownAttribute(Error, AttributeError):
    """The program has no such stencil, exchange or proc."""


class ProgramWarning(UserWarning):
    """Something that is allowed but likely a mistake, or that is done in a slower way."""


def warn(text: str, level: int = 2) -> None:
    warnings.warn(text, ProgramWarning, stacklevel=level)
