import json
import os
import pickle
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from commands import STEP, SUBTRACT_TO_ADD, shell, write, write_pass

import lazyhlo
from lazyhlo.cli.compare import is_noise
from lazyhlo.cli.execution import wait_for

W, G, RATE = np.arange(4, dtype=np.float32), np.full(4, 2, np.float32), np.float32(0.25)


def results(path):
    with np.load(path) as saved:
        assert saved.files == [f"arr_{index}" for index in range(len(saved.files))]
        return list(saved.values())


def doubling(type_):
    return write("a.mlir", f"lazy.graph @main(%x: {type_}) {{\n %y = lazy.add %x, %x\n lazy.return %y\n}}")


def test_inputs_go_in_stored_order_and_the_output_has_exactly_its_name(cli):
    np.savez_compressed("in.npz", z=W, a=G, m=RATE)
    status, out, err = cli("run", write("a.mlir", STEP), "--inputs", "in.npz", "--output", "out", "--donate", "0,2")
    assert (status, err, sorted(os.listdir())) == (0, "", ["a.mlir", "in.npz", "out"])
    np.testing.assert_allclose(results("out"), [W - 0.5, np.tanh(G * RATE)], rtol=1e-6)
    assert "[-0.5, 0.5, 1.5, 2.5]" in out and "reused by output 0" in out
    assert "not reused: no result has the type tensor<f32>" in out


def test_the_json_report_is_alone_on_stdout(cli):
    _, out, err = cli(
        "run", write("a.mlir", STEP), "--report", "json", "--donate", "0", "--memory-budget", "1MB", "--timing"
    )
    report = json.loads(out)
    memory = report["memory"]
    assert memory["alias_bytes"] == 16 and len(memory) == 9 and report["plan"]
    assert memory["peak_bytes"] == memory["argument_bytes"] + memory["output_bytes"] - 16 + memory["temp_bytes"]
    assert report["donations"] == [{"parameter": 0, "output": 0, "reason": None}]
    assert "random inputs with seed 0" in err and "timing" in err


def test_random_inputs_follow_the_seed(cli):
    first, again, other = (cli("run", write("a.mlir", STEP), "--seed", seed).out for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("dtype", "name"), [(">f8", "f64"), ("<i8", "i64"), (">c8", "complex<f32>")])
def test_either_byte_order_and_memory_order(cli, dtype, name, order):
    array = np.array(np.arange(6).reshape(2, 3) + 2**40, dtype, order=order)
    np.savez("in.npz", array)
    assert cli("run", doubling(f"tensor<2x3x{name}>"), "--inputs", "in.npz", "--output", "out").status == 0
    np.testing.assert_array_equal(results("out")[0], array * 2)


@pytest.mark.parametrize(
    ("dtype", "name"), [(ml_dtypes.bfloat16, "bf16"), (ml_dtypes.float8_e5m2, "f8E5M2"), (ml_dtypes.int4, "i4")]
)
def test_narrow_dtypes_travel_as_raw_bytes(cli, dtype, name):
    np.savez("in.npz", np.array([1, -2, 3], dtype))
    _, out, _ = cli("run", doubling(f"tensor<3x{name}>"), "--inputs", "in.npz", "--output", "out")
    (raw,) = results("out")
    assert raw.dtype.kind == "V" and raw.view(dtype).tolist() == [2, -4, 6] and "[2, -4, 6]" in out


def test_a_dynamic_program_is_specialised_to_its_inputs(cli):
    type_ = "tensor<?xf32>"
    write(
        "a.mlir",
        f"func.func @main(%x: {type_}) -> {type_} {{ %y = stablehlo.negate %x : {type_} return %y : {type_} }}",
    )
    np.savez("in.npz", W + 1)
    assert "[-1, -2, -3, -4]" in cli("run", "a.mlir", "--inputs", "in.npz").out
    assert "dimension 0 of parameter 0" in cli("run", "a.mlir").err


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def damaged(change):
    np.savez("in.npz", W, G, RATE)
    Path("in.npz").write_bytes(change(Path("in.npz").read_bytes()))


def with_member(data):
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("x.npy", data)


def oversized_header():
    with zipfile.ZipFile("in.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda: None, "cannot read in.npz"),
        (lambda: write("in.npz", ""), "is empty"),
        (lambda: np.savez("in.npz", W, G), "takes 3 inputs, but in.npz holds 2 arrays"),
        (lambda: np.savez("in.npz", W, G[:3], RATE), "input 1 ('arr_1' in in.npz) has the shape [3]"),
        (lambda: np.savez("in.npz", W, G, 0.5), "has the dtype float64"),
        (lambda: np.savez("in.npz", W, G.view("V4"), RATE), "raw items of 4 bytes"),
        (lambda: np.savez("in.npz", W, G, np.array(Trap())), "pickled"),
        (lambda: Path("in.npz").write_bytes(pickle.dumps(Trap())), "not an .npz"),
        (lambda: damaged(lambda data: data[:-30]), "cut off or damaged"),
        (lambda: damaged(lambda data: data.replace(G.tobytes(), W.tobytes())), "cut off or damaged"),
        (lambda: with_member("text"), "not a NumPy array"),
        (oversized_header, "its shape needs"),
    ],
)
def test_bad_inputs(cli, prepare, message):
    prepare()
    status, out, err = cli("run", write("a.mlir", STEP), "--inputs", "in.npz", "--output", "out")
    assert (status, out) == (1, "") and message in err and err.count("\n") == 1
    assert set(os.listdir()) <= {"a.mlir", "in.npz"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["--target", "abacus"],
        ["--memory-budget", "lots"],
        ["--report", "xml"],
        ["--devices", "0"],
        ["--devices", "2", "--target", "gpu"],
        ["--compile-only", "--output", "out"],
        ["--compile-only", "--verify-numerics"],
        ["--tolerance", "0"],
        ["--verify-numerics", "--tolerance", "nan"],
        ["--report", "json", "--output", "-"],
    ],
)
def test_bad_usage(cli, arguments):
    assert cli("run", "missing.mlir", *arguments)[:2] == (2, "")


def test_what_exceeds_the_machine_compiles_but_does_not_run(cli):
    write("a.mlir", "lazy.graph @main(%huge: tensor<1048576x1048576xf32>, %x: tensor<f32>) { lazy.return %x }")
    assert "results (not run)" in cli("run", "a.mlir", "--compile-only").out
    status, _, err = cli("run", "a.mlir")
    assert status == 1 and "but this machine has" in err


def test_a_failure_that_shows_only_when_results_are_awaited_is_an_error():
    class Pending:
        def block_until_ready(self):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory\nallocating 8 bytes")

    with pytest.raises(lazyhlo.Error, match="failed to run: RESOURCE_EXHAUSTED: Out of memory allocating"):
        wait_for([Pending()])


def test_an_unmet_budget_is_an_error(cli):
    status, _, err = cli("run", write("a.mlir", STEP), "--memory-budget", "8", "--output", "out")
    assert status == 1 and "budget" in err and os.listdir() == ["a.mlir"]


def test_virtual_devices_and_an_archive_on_a_pipe(cli):
    write(
        "a.mlir",
        """sdy.mesh @mesh = <["x"=4]>
        func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<4xf32> {
          %y = stablehlo.add %x, %x : tensor<4xf32>
          return %y : tensor<4xf32>
        }""",
    )
    np.savez("in.npz", W)
    status, _, err = shell(
        "cat in.npz | lazyhlo-run a.mlir --devices 4 --inputs /dev/stdin --output /dev/stdout | cat >out"
    )
    assert status == 0 and "4 devices" in err and "'x'" in err
    np.testing.assert_array_equal(results("out")[0], 2 * W)


def test_ctrl_c_stops_an_endless_program_at_once(cli):
    write(
        "a.mlir",
        """lazy.graph @main(%go: tensor<f32>) {
          %r = lazy.while %go cond(%a: tensor<f32>) {
            %c = lazy.is_finite %a
            lazy.return %c
          } body(%b: tensor<f32>) {
            %d = lazy.negate %b
            lazy.return %d
          }
          lazy.return %r
        }""",
    )
    command = [sys.executable, "-m", "lazyhlo.cli.run", "a.mlir", "--output", "out"]
    # A test runner in the background passes on a SIGINT that is ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, previous)
    try:
        assert "random inputs" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read(), os.listdir()) == (-signal.SIGINT, "", ["a.mlir"])
    finally:
        process.kill()


def test_compare(cli):
    write("a.mlir", STEP)
    first, second = json.loads(
        cli("compare", "a.mlir", "-p", "", "--donate", "0", "--repeat", "3", "--report", "json").out
    )["pipelines"]
    assert (first["pipeline"], first["ops"], first["memory"]["alias_bytes"]) == ("default", 6, 16)
    assert (second["ops"], second["memory"]["alias_bytes"], second["largest_difference"]) == (6, 0, 0)
    assert second["graph_flops"] - first["graph_flops"] == 4 and second["runs"] == 3 and second["run_seconds"] > 0
    low, high = second["run_seconds_quartiles"]
    assert low <= second["run_seconds"] <= high and second["is_noise"] and "is_noise" not in first
    out = cli("compare", "a.mlir", "-p", "", "--repeat", "3").out
    assert "run time, middle half" in out and "B and A is within the noise of 3 runs" in out
    rows = [
        line.split() for line in cli("compare", "a.mlir", "-p", "dce", "-p", "cse", "--compile-only").out.splitlines()
    ]
    assert ["ops", "6", "5", "0.833"] in rows and not any("run" in row for row in rows)


@pytest.mark.parametrize(
    ("factor", "jitter", "runs", "noise"),
    [(1, 0.2, 200, True), (1.2, 0.2, 200, False), (0.5, 0.05, 8, False), (0.5, 0, 5, True), (1.01, 0, 200, True)],
)
def test_compare_tells_a_difference_from_noise(factor, jitter, runs, noise):
    first, other = np.random.default_rng(0).lognormal(0, jitter, (2, runs))
    assert is_noise(first, other * factor) == noise


@pytest.mark.parametrize("command", ["opt", "run"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-p", "cse", "-p", "dce"], "-p is given twice"),
        (["--donate", "0", "--donate", "1"], "--donate is given twice"),
        (["--dump-dir", ""], "needs a path"),
        (["--reproducer", "-"], "needs a path"),
        (["--print-ir-after=default"], "'default' is a pipeline"),
    ],
)
def test_flags_that_would_be_misread_are_bad_usage(cli, command, flags, message):
    status, _, err = cli(command, write("a.mlir", STEP), *flags)
    assert status == 2 and message in err


@pytest.mark.parametrize(("dtype", "base"), [("i64", -(2**60)), ("ui64", 2**63)])
def test_compare_tells_large_integers_apart(cli, dtype, base):
    text = f"""lazy.graph @main(%x: tensor<{dtype}>) {{
      %c = lazy.constant dense<{base}> : tensor<{dtype}>
      %y = lazy.subtract %c, %x
      lazy.return %y
    }}"""
    np.savez("in.npz", np.array(3, "uint64" if dtype == "ui64" else "int64"))
    flags = ["--inputs", "in.npz", "--load", write_pass(SUBTRACT_TO_ADD), "--repeat", "1", "--report", "json"]
    out = cli("compare", write("a.mlir", text), "-p", "mine", *flags).out
    assert json.loads(out)["pipelines"][1]["largest_difference"] == 6
