"""How the library speaks to its caller, without printing: errors that a user can mend, progress and remarks."""

from collections.abc import Callable
from os import PathLike

# Called with what is being done and the share of it that is finished, from 0 to 1.
Progress = Callable[[str, float], None]
# Called with each remark that the user should read.
Tell = Callable[[str], None]
Place = str | PathLike[str]


class UserError(Exception):
    """One sentence that names the file, the cause and the way out. It names an option as `this`."""

    def __init__(self, where: str | PathLike[str], problem: str) -> None:
        super().__init__(where, problem)
        self.where = str(where)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.where}: {self.problem}"


class UsageError(UserError):
    """Options that make no sense, whatever the files hold."""


def unheard(remark: str) -> None:
    """The Tell that tells no one."""


def silent(activity: str, share: float) -> None:
    """The Progress that tells no one."""


class LeftOut(UserError):
    """A refusal that the user need not mend: report it, and go on without the case."""
