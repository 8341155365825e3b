"""What commands print."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from photopeak.config.loading import ConfigError
from photopeak.core.arrays import Progress
from photopeak.core.errors import InputError
from photopeak.daemon.logs import describe

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: object) -> str:
    """One line, with nothing in it that could steer a terminal."""
    return "".join(one if one.isprintable() else " " for one in str(text))


def explain(error: Exception) -> tuple[str, int]:
    """One line and an exit code: 2 for what the user can mend, and 1 for a fault of ours."""
    if isinstance(error, InputError | ConfigError):
        return printable(error), 2
    if isinstance(error, OSError) and error.strerror:
        return printable(
            f"{error.filename or 'A file'}: {error.strerror}. Check the path, its permissions and the disk."
        ), 2
    return f"Internal error: {describe(error)}. Please report it.", 1


@contextmanager
def bar(label: str) -> Iterator[Progress]:
    columns = (progress.TextColumn(label, markup=False), progress.BarColumn(), progress.TaskProgressColumn())
    with progress.Progress(
        *columns, progress.TimeRemainingColumn(), console=err, transient=True, disable=not err.is_terminal
    ) as display:
        task = display.add_task("", total=1)
        yield lambda fraction: display.update(task, completed=fraction)
