"""Finding what changes a result or donates what it may not: one of the passes, or XLA after them."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from xdsl.ir import Operation

from lazyhlo.ir import ops
from lazyhlo.ir.aliasing import donation_conflict
from lazyhlo.ir.errors import Error, Position, excerpt, plural
from lazyhlo.ir.types import types_of
from lazyhlo.ir.xdsl_adapter import position_of
from lazyhlo.passes.framework.manager import Observer, PassRun
from lazyhlo.passes.framework.reproducer import write_reproducer
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.targets import Target
from lazyhlo.tools.numerics.first_value import Snapshot, first_changed_value
from lazyhlo.tools.numerics.interpreter import Array, Interpreter
from lazyhlo.tools.numerics.rounding import Slack, describe_difference, same_bits, without_negative_zero
from lazyhlo.tools.numerics.runners import OpByOp, Runner, WholeProgram, jittered_runs, run_whole
from lazyhlo.tools.numerics.single_ops import OpCompiler
from lazyhlo.tools.numerics.trials import Trial, special_trials

_MOST_STEPS_IN_LOOPS = 200_000


@dataclass(frozen=True)
class NumericsOptions:
    tolerance: float | None = None
    """The change allowed, as a share of a result's largest element. None allows what rounding explains."""
    special_values: bool = True
    replay_flags: Sequence[str] = ()


@dataclass(frozen=True)
class _Outcome:
    results: list[Array]
    limit: int
    """On the steps of another version, for the same inputs."""


class NumericsChecker(Observer):
    def __init__(self, inputs: Sequence[Array], description: str, target: Target, options: NumericsOptions) -> None:
        self.inputs, self.options = inputs, options
        self.given = Trial(description, lambda: inputs)
        self.compiler = OpCompiler(target)
        self.runner: Callable[[Snapshot], Runner] = cache(self._new_runner)
        self.known: tuple[bytes, dict[Trial, _Outcome]] = (b"", {})
        self.is_whole = False
        # A pass may run others, so several can be under way.
        self.inputs_of: dict[PassRun, Snapshot] = {}

    def before(self, run: PassRun) -> None:
        if run.pass_ is not None:
            self.inputs_of[run] = Snapshot(run.module)

    def after(self, run: PassRun) -> None:
        if run.pass_ is None:
            return
        old, new = self.inputs_of.pop(run), Snapshot(run.module)
        try:
            _check_signature(old, new)
            verdict = "the same ops" if old.code == new.code else self._compare(old, new)
        except _Fault as fault:
            replay = write_reproducer(old.module, run.pass_, "lazyhlo-run", self.options.replay_flags)
            raise Error(f"the pass {run.name} {fault.message}{replay}", fault.position) from None
        finally:
            self.runner = cache(self._new_runner)
        _say(f"{run.name}: {verdict}")

    def check_executable(self, executable: Executable) -> None:
        """Compare the program as XLA compiled it, whole, with its ops run one at a time."""
        assert executable.graph is not None
        version = Snapshot(executable.graph)
        outcomes = self._outcomes(version)
        if self.is_whole:
            _say("the executable: not checked, because the program does not run op by op")
            return
        for trial, expected in outcomes.items():
            results = [without_negative_zero(result) for result in run_whole(executable, trial.inputs())]
            unsigned = replace(expected, results=[*map(without_negative_zero, expected.results)])
            for index, how in self._changes(version, trial, unsigned, results):
                if how:
                    message = f"XLA's executable changes result {index} of the op-by-op run on {trial.description}"
                    raise Error(f"{message}: {how}", _position_of_result(version, index))
        _say(f"the executable: equal within rounding on {plural(len(outcomes), 'set')} of inputs")

    def _outcomes(self, version: Snapshot) -> dict[Trial, _Outcome]:
        return self.known[1] if self.known[0] == version.code else self._baseline(version)

    def _new_runner(self, version: Snapshot) -> Runner:
        return (WholeProgram if self.is_whole else OpByOp)(version.module, self.compiler)

    def _compare(self, old: Snapshot, new: Snapshot) -> str:
        outcomes = self._outcomes(old)
        is_exact = True
        for trial, expected in outcomes.items():
            try:
                results = self.runner(new).run(trial.inputs(), expected.limit)
            except Error as error:
                raise _Fault(f"breaks the program: on {trial.description}, {error.message}", error.position) from None
            for index, how in self._changes(old, trial, expected, results):
                if how:
                    message = f"changes result {index} on {trial.description}: {how}"
                    raise self._trace(message, old, new, trial.inputs(), expected.limit, index)
                is_exact = False
            outcomes[trial] = replace(expected, results=results)
        self.known = (new.code, outcomes)
        return f"{'the same bits' if is_exact else 'equal within rounding'} on {plural(len(outcomes), 'set')} of inputs"

    def _baseline(self, version: Snapshot) -> dict[Trial, _Outcome]:
        def outcome(trial: Trial, limit: int) -> _Outcome:
            runner = self.runner(version)
            return _Outcome(runner.run(trial.inputs(), limit), 10 * runner.steps_in_loops + 20_000)

        given = self.given
        try:
            outcomes = {given: outcome(given, _MOST_STEPS_IN_LOOPS)}
        except Error as error:
            self.is_whole, self.runner = True, cache(self._new_runner)
            outcomes = {given: outcome(given, 0)}
            _say(f"running the program whole, on one set of inputs, because op by op: {excerpt(error.message, 160)}")
        # Nothing could stop a whole program that special values send into an endless loop.
        if self.options.special_values and not self.is_whole:
            has_loops = any(isinstance(op, ops.WhileOp) for op in version.copies)
            for trial in special_trials(self.inputs, len(version.copies), has_loops):
                try:
                    outcomes[trial] = outcome(trial, outcomes[given].limit)
                except Error:
                    continue
        return outcomes

    def _changes(
        self, old: Snapshot, trial: Trial, expected: _Outcome, results: list[Array]
    ) -> Iterator[tuple[int, str | None]]:
        """Each result that differs in more than which NaN it holds, and how, unless rounding explains it."""
        pairs = enumerate(zip(expected.results, results, strict=True))
        suspects = [index for index, pair in pairs if not same_bits(*pair) and describe_difference(*pair, Slack())]
        if not suspects:
            return
        runner, inputs, tolerance = self.runner(old), trial.inputs(), self.options.tolerance
        first, second = (runner.run(inputs, expected.limit) for _ in range(2))
        jittered = [] if tolerance is not None else jittered_runs(runner, inputs, expected.limit)
        for index in suspects:
            original = expected.results[index]
            if not same_bits(first[index], second[index]):
                if trial is self.given:
                    _say(f"result {index} differs from run to run, so it is not checked")
                yield index, None
                continue
            samples = [run[index] for run in jittered]
            slack = Slack.measured(first[index], samples) if samples else Slack.share_of_largest(original, tolerance)
            yield index, describe_difference(original, results[index], slack)

    def _trace(
        self, message: str, old: Snapshot, new: Snapshot, inputs: Sequence[Array], limit: int, result: int
    ) -> Error:
        def interpreter(version: Snapshot) -> Interpreter:
            return Interpreter(version.module, self.compiler)

        first = None if self.is_whole else first_changed_value(old, new, interpreter, inputs, limit)
        if first is None:
            return _Fault(message, _position_of_result(old, result))
        return _Fault(f"{message}\nnote: the first value that differs is {first[0]}", first[1])


class _Fault(Error):
    """A pass has done wrong. The message is worded to follow the name of the pass."""


def _position_of_result(version: Snapshot, index: int) -> Position | None:
    owner = version.graph.returned[index].owner
    return position_of(owner if isinstance(owner, Operation) else version.graph)


def _check_signature(old: Snapshot, new: Snapshot) -> None:
    position = position_of(new.graph)
    sides = {
        "parameter": (old.graph.body.args, new.graph.body.args),
        "result": (old.graph.returned, new.graph.returned),
    }
    for noun, (was, now) in sides.items():
        if len(was) != len(now):
            raise _Fault(f"changes the number of {noun}s from {len(was)} to {len(now)}", position)
        for index, (before, after) in enumerate(zip(types_of(was), types_of(now), strict=True)):
            if before is not after:
                raise _Fault(f"changes the type of {noun} {index} from {before} to {after}", position)
    # The verifier holds each alias to the signature, so what is left to check is that the signature tells the truth.
    for index, (port, new_port) in enumerate(zip(old.signature.parameters, new.signature.parameters, strict=True)):
        conflict = donation_conflict(old.signature.sync, port)
        if conflict and not donation_conflict(new.signature.sync, new_port):
            what = "an alias possible" if new_port.alias is None else f"an alias with result {new_port.alias}"
            raise _Fault(
                f"donates parameter {index} and makes {what}, which is unsafe: before the pass, {conflict}", position
            )


def _say(text: str) -> None:
    print(f"verify-numerics: {text}", file=sys.stderr)
