"""Output files, which appear whole or not at all."""

import errno
import os
import secrets
import shutil
import signal
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from lazyhlo.cli.command import handling
from lazyhlo.ir.errors import Error, UsageError

STDOUT = "-"
Content = str | Callable[[IO[bytes]], object]


def is_stdout(path: str | None) -> bool:
    with suppress(OSError, ValueError):
        if path is not None and path != STDOUT and not _is_null(path):
            return os.path.samestat(os.stat(path), os.fstat(1))
    return path == STDOUT


def check_outputs(*paths: str | None) -> None:
    """Refuse at once what could not be written after the work is done."""
    taken = set()
    for path in paths:
        if path is None or _is_null(path):
            continue
        place = STDOUT if is_stdout(path) else os.path.realpath(path)
        if place in taken:
            raise UsageError(f"two outputs would go to {'standard output' if place == STDOUT else path}")
        taken.add(place)
        if place != STDOUT:
            with _explained(path):
                _check_writable(path)


def write_outputs(contents: Mapping[str, Content]) -> None:
    """Write each content to its path. No file is replaced until all have been written."""
    with handling(signal.SIGTERM, signal.default_int_handler), ExitStack() as cleanup:
        drafts = {}
        for path, content in contents.items():
            if not _is_stream(path):
                with _explained(path):
                    drafts[path] = _write_draft(os.path.realpath(path), content, cleanup)
        for path, content in contents.items():
            if path not in drafts:
                with _explained(path):
                    _write_stream(path, content)
        for path, draft in drafts.items():
            with _explained(path):
                os.replace(draft, os.path.realpath(path))


def _is_null(path: str) -> bool:
    return os.path.realpath(path) == os.devnull


def _is_stream(path: str) -> bool:
    """Whether a path is a device, a pipe or an open descriptor, which must be written to and never replaced."""
    if is_stdout(path) or os.path.abspath(path).startswith(("/dev/fd/", "/dev/stderr", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode)


def _check_writable(path: str) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    if not path:
        raise OSError(errno.ENOENT, "the name is empty")
    if path.endswith(os.sep) or os.path.isdir(path):
        raise OSError(errno.EISDIR, "it is a folder, not a file")
    if not _is_stream(path) and not os.path.isdir(folder):
        raise OSError(errno.ENOENT, f"there is no folder {os.path.dirname(path) or folder}")
    if (os.path.exists(path) and not os.access(path, os.W_OK)) or not (_is_stream(path) or os.access(folder, os.W_OK)):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _write_draft(path: str, content: Content, cleanup: ExitStack) -> str:
    draft = os.path.join(os.path.dirname(path), f".lazyhlo-{secrets.token_hex(8)}.part")
    cleanup.callback(_remove, draft)
    with open(draft, "xb") as stream:
        if os.path.exists(path):
            shutil.copymode(path, draft)
            with suppress(PermissionError):
                os.chown(draft, os.stat(path).st_uid, os.stat(path).st_gid)
        _write(stream, content)
    return draft


def _write_stream(path: str, content: Content) -> None:
    if is_stdout(path):
        sys.stdout.flush()
        _write(sys.stdout.buffer, content)
    else:
        with open(path, "ab") as stream:
            _write(stream, content)


def _write(stream: IO[bytes], content: Content) -> None:
    if isinstance(content, str):
        data = memoryview(content.encode("utf-8", "backslashreplace"))
        # An unbuffered stream may take only a part.
        while data:
            data = data[stream.write(data) :]
    else:
        content(stream)
    stream.flush()


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "standard output" if path == STDOUT else path or "''"
        raise Error(f"cannot write {name}: {error.strerror or error}") from None
