"""Executables on disk. XLA runs whatever it is given, so a file is used only if its checksum is right."""

import contextlib
import hashlib
import os
import re
import tempfile
import warnings
from pathlib import Path

_MAGIC = b"lazyhlo executable 1\n"
# A key, and for a file that is being written or whose writer was killed, a random part.
_FILE_NAME = re.compile(r"[0-9a-f]{64}(\.\w+)?\.lazyhlo")
_HEADER_BYTES = len(_MAGIC) + hashlib.sha256().digest_size


def load(folder: str, key: str) -> bytes | None:
    """The bytes stored under `key`, or None if the file is missing, cut off, damaged or someone else's."""
    path = _path(folder, key)
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
            payload = file.read() if header.startswith(_MAGIC) else b""
    except OSError:
        return None
    if header != _header(key, payload):
        return None
    # The time of modification serves as the time of last use. A cache that is read-only still works.
    with contextlib.suppress(OSError):
        os.utime(path)
    return payload


def store(folder: str, key: str, payload: bytes, limit: int) -> None:
    """Add a file, and delete those that were used least recently until the cache is within `limit` bytes.

    Other processes see the whole file or none of it. A cache that cannot be written is only a warning.
    """
    if _HEADER_BYTES + len(payload) > limit:
        return
    temporary = None
    try:
        os.makedirs(folder, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=folder, prefix=f"{key}.", suffix=".lazyhlo")
        with open(descriptor, "wb") as file:
            file.writelines([_header(key, payload), payload])
        # Another process may have needed the room already.
        with contextlib.suppress(FileNotFoundError):
            os.replace(temporary, _path(folder, key))
        _trim(folder, limit)
    except OSError as error:
        warnings.warn(f"lazyhlo cannot write to its cache in {folder}: {error.strerror}", stacklevel=1)
    finally:
        if temporary:
            with contextlib.suppress(OSError):
                os.unlink(temporary)


def _trim(folder: str, limit: int) -> None:
    """Delete the oldest files past `limit`. It takes no lock: a file that goes too early is only compiled again."""
    files = []
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if _FILE_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    if sum(size for _, size, _ in files) <= limit:
        return
    for _, size, path in sorted(files, reverse=True):
        with contextlib.suppress(OSError):
            with open(path, "rb") as file:
                is_ours = file.read(len(_MAGIC)) == _MAGIC
            if is_ours and (limit := limit - size) < 0:
                os.unlink(path)


def _path(folder: str, key: str) -> Path:
    return Path(folder, f"{key}.lazyhlo")


def _header(key: str, payload: bytes) -> bytes:
    """What a file starts with. Its checksum covers the key, so a valid file under another's name is refused."""
    digest = hashlib.sha256(key.encode())
    digest.update(payload)
    return _MAGIC + digest.digest()
