"""What every command shares: exit statuses, and an error message in place of a traceback."""

import argparse
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import lazyhlo
from lazyhlo.cli.diagnostics import Sources
from lazyhlo.ir.errors import Error, Position, UsageError, did_you_mean, excerpt
from lazyhlo.passes.framework.outside_code import describe_failure

FAILURE, BAD_USAGE = 1, 2
INTERRUPTED, BROKEN_PIPE = 128 + 2, 128 + 13

Body = Callable[[argparse.Namespace, Sources], int | None]


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None) -> None:
        super().__init__(prog, description=description, allow_abbrev=False)
        self.add_argument("--version", action="version", version=f"lazyhlo {lazyhlo.__version__}")

    def read(self, argv: Sequence[str] | None) -> argparse.Namespace:
        arguments, unknown = self.parse_known_args(argv)
        for word in unknown:
            if word.startswith("-"):
                flag = word.partition("=")[0]
                self.error(f"unknown flag '{excerpt(flag)}'{did_you_mean(flag, self._option_string_actions)}")
        if unknown:
            self.error(f"unexpected argument '{excerpt(unknown[0])}'")
        return arguments

    def error(self, message: str) -> NoReturn:
        raise UsageError(message if message.endswith("?") else f"{message}; --help shows the usage")


def run_command(parser: Parser, body: Body, argv: Sequence[str] | None) -> int:
    """Parse `argv` and run `body`, print any error as a message, and give the exit status."""
    sources = Sources(parser.prog)
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = body(parser.read(argv), sources) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        _discard_stdout()
        return BROKEN_PIPE
    except Exception as failure:
        error = _as_error(failure)
    with suppress(OSError):
        print(sources.render(error), file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:
        _discard_stdout()
    return BAD_USAGE if isinstance(error, UsageError) else FAILURE


def _as_error(failure: Exception) -> Error:
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, MemoryError):
        return Error("this machine ran out of memory")
    if isinstance(failure, OSError):
        return Error(f"{failure.filename or 'cannot write the output'}: {failure.strerror or failure}")
    reason, position = describe_failure(failure)
    frame = traceback.extract_tb(failure.__traceback__)[-1]
    return Error(f"unexpected {reason}", position or Position(frame.filename, frame.lineno or 0, 1))


def _discard_stdout() -> None:
    """Send stdout to /dev/null.

    Python flushes stdout once more as it exits, and would report the same failure with a traceback.
    """
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def handling(number: signal.Signals, handler: Any) -> Iterator[None]:
    """Use another handler of a signal for a while, unless the caller has chosen one."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(number) not in (signal.default_int_handler, signal.SIG_DFL):
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)
