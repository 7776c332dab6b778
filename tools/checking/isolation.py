"""Running a check in a process of its own, so that a crash or a hang costs only that check.

Only one such process lives at a time, and the caller starts no backend: JAX takes most of a GPU's memory, and all of
a TPU, for the process that comes first.
"""

import faulthandler
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.tools.checking.outcomes import FAILED, Outcome, Stage, Verdict

_LOG_CHARACTERS = 4000
_SECONDS_TO_EXIT = 10


def run_isolated(stage: Stage, seconds: float) -> Outcome:
    """Run a check and the parts that it returns, within `seconds` in all. A failure comes with its last output."""
    end = time.monotonic() + seconds
    found: Outcome | Stage = stage
    with tempfile.NamedTemporaryFile(prefix="lazyhlo-check-") as log:
        while not isinstance(found, Outcome):
            found = _run_process(found, end, log.name)
        output = Path(log.name).read_text(errors="replace").strip()[-_LOG_CHARACTERS:]
    return found._replace(figures={**found.figures, "output": output}) if found.status == FAILED and output else found


def _run_process(stage: Stage, end: float, log: str) -> Outcome | Stage:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.preload"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_here, args=(stage, sender, log), daemon=True)
    process.start()
    sender.close()
    try:
        if not receiver.poll(max(0, end - time.monotonic())):
            return Outcome("it did not end in time", status=FAILED)
        found: Outcome | Stage = receiver.recv()
        process.join(_SECONDS_TO_EXIT)
        return found
    except EOFError:
        process.join(_SECONDS_TO_EXIT)
        code = process.exitcode or 0
        return Outcome(f"the process crashed: {signal.strsignal(-code) if code < 0 else f'exit {code}'}", status=FAILED)
    finally:
        process.kill()
        process.join(_SECONDS_TO_EXIT)
        receiver.close()


def _run_here(stage: Stage, sender: Connection, log: str) -> None:
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    faulthandler.enable(2, all_threads=False)
    # The user's settings, such as a cache or a pipeline, would change what the checks show.
    os.environ.pop("LAZYHLO_FLAGS", None)
    try:
        found = stage()
    except Verdict as verdict:
        found = verdict.outcome
    except Exception as error:
        if not isinstance(error, Error):
            traceback.print_exc()
        reason = error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        found = Outcome(excerpt(" ".join(reason.split()), 400), status=FAILED)
    sender.send(found)
