"""Reading a command line that a user gave as one string."""

import os
import shlex
import sys


def split_command(text: str) -> list[str]:
    """The program and its arguments. Raises ValueError for a quote that is not closed.

    The path of an existing file is one word, whatever it holds. On Windows a backslash escapes nothing, and
    quotes go around a whole word.
    """
    if os.path.isfile(text):  # noqa: PTH113 - unlike Path, it takes text that is too long for a path
        return [text]
    if sys.platform != "win32":
        return shlex.split(text)
    return [word[1:-1] if word[0] in "\"'" else word for word in shlex.split(text, posix=False)]
