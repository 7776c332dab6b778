"""Reading in a process of its own what could crash jaxlib: bytecode, HLO, and some StableHLO text.

The process stays for later files, and ends when this one does.
"""

import atexit
import faulthandler
import json
import os
import re
import signal
import subprocess
import sys
import threading
from typing import IO

from lazyhlo.ir.errors import Error
from lazyhlo.ir.text.cursor import Cursor

_START = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); import {__name__} as reader; reader.serve()"
_BYTECODE, _TEXT, _HLO, _REFUSAL = b"B", b"T", b"H", b"R"
# Valid programs seldom hold these, so they seldom wait for the process to start.
_HAZARDS = {
    re.compile(
        r'stablehlo\.return(?:\s++%[^\s:,]++\s*+:|"\s*+\([^,)]++\)\s*+:\s*+\()\s*+(?!tensor<)'
    ): "a comparator or a loop's condition must return tensor<i1>",
    re.compile(r"chlo\.scan\b"): "a scan's operands, body and results must agree",
}
_lock = threading.Lock()
# By the id of the process that started each, so that a fork does not share its parent's pipes.
_readers: dict[int, subprocess.Popen[bytes]] = {}


def to_generic_text(data: bytes, file: str) -> str:
    """Convert bytecode, or a portable artifact (bytecode in the versioned VHLO dialect), to MLIR's generic form."""
    kind, answer = _ask(_BYTECODE, data)
    if kind != _TEXT:
        reason = answer.decode(errors="replace") or "MLIR's reader crashed on it"
        raise Error(f"{file} is cut off, damaged, or from a newer StableHLO: {reason}")
    return answer.decode()


def convert_hlo(text: str) -> tuple[bool, str]:
    """Whether HLO text could be converted, and the generic text or else XLA's complaint. A crash leaves none."""
    kind, answer = _ask(_HLO, text.encode(errors="replace"))
    return kind == _TEXT, answer.decode(errors="replace")


def check_survives_parsing(text: str, file: str, first_line: int) -> None:
    """Try text that holds something on whose wrong use StableHLO's verifier is known to crash."""
    for pattern, advice in _HAZARDS.items():
        if match := pattern.search(text):
            if _ask(_TEXT, text.encode(errors="replace"))[0]:
                return
            position = Cursor(text, file).position(match.start())
            position = position._replace(line=position.line + first_line - 1)
            raise Error(f"StableHLO's verifier crashed, probably on this op or a later one like it: {advice}", position)


def _ask(request: bytes, data: bytes) -> tuple[bytes, bytes]:
    """Send the child a request, and give the kind and the content of its answer. The kind is empty if it died."""
    with _lock:
        reader = _readers.pop(os.getpid(), None)
        if reader is None or reader.poll() is not None:
            reader = _start()
        assert reader.stdin and reader.stdout
        kind, answer = b"", b""
        try:
            _send(reader.stdin, request, data)
            kind, answer = _receive(reader.stdout)
        except BrokenPipeError:
            pass
        finally:
            if kind:
                _readers[os.getpid()] = reader
            else:
                reader.kill()
                reader.communicate()
    return kind, answer


def _start() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-c", _START, json.dumps(list(map(str, sys.path)))]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


@atexit.register
def _stop() -> None:
    if reader := _readers.pop(os.getpid(), None):
        reader.kill()
        reader.communicate()


def serve() -> None:
    from lazyhlo.lowering import mlir

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (request := _receive(sys.stdin.buffer))[0]:
        # Damage can also send the reader into a loop.
        faulthandler.dump_traceback_later(30 + len(request[1]) // 10**6, exit=True)
        try:
            if request[0] == _BYTECODE:
                kind, answer = _TEXT, mlir.generic_text(mlir.parse_bytecode(request[1]))
            elif request[0] == _HLO:
                kind, answer = _TEXT, mlir.generic_text(mlir.parse_hlo(request[1].decode()))
            else:
                mlir.parse_text(request[1].decode(), "")
                kind, answer = _TEXT, ""
        except (Error, RuntimeError, UnicodeDecodeError) as error:
            kind, answer = _REFUSAL, str(error)
        faulthandler.cancel_dump_traceback_later()
        _send(sys.stdout.buffer, kind, answer.encode(errors="replace"))
        del request, answer


def _send(stream: IO[bytes], kind: bytes, data: bytes) -> None:
    stream.writelines([kind, len(data).to_bytes(8), data])
    stream.flush()


def _receive(stream: IO[bytes]) -> tuple[bytes, bytes]:
    """Read one message, and give its kind and its content. The kind is empty if the other end is gone."""
    kind, size = stream.read(1), int.from_bytes(stream.read(8))
    data = stream.read(size)
    return (kind, data) if len(data) == size else (b"", b"")
