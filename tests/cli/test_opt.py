import io
import os
import stat
import sys
from pathlib import Path

import pytest
from commands import STEP, shell, write

import lazyhlo

MISMATCH = "lazy.graph @main(%x: tensor<2xf32>, %y: tensor<3xf32>) {\n\t%z = lazy.add %x, %y\n  lazy.return %z\n}\n"


def test_without_passes_it_prints_the_program(cli):
    assert cli("opt", write("a.mlir", STEP)) == (0, str(lazyhlo.parse(STEP)), "")


def test_it_reads_standard_input_and_quotes_it_in_errors(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(MISMATCH.replace("\n", "\r\n").encode())))
    status, out, err = cli("opt")
    assert (status, out) == (1, "")
    assert err.startswith("<stdin>:2:7: error: lazy.add cannot broadcast")
    assert err.splitlines()[1:] == ["\t%z = lazy.add %x, %y", "\t     ^"]


def test_a_long_line_is_cut_around_the_caret(cli):
    err = cli("opt", write("a.mlir", "lazy.graph @main() {" + " " * 5000 + "%y = lazy.nope" + " " * 5000 + "}")).err
    _, line, caret = err.splitlines()
    assert len(line) < 220 and line[caret.index("^") :].startswith("lazy.nope")


def test_lowering_prints_stablehlo_that_reads_back(cli):
    out = cli("opt", write("a.mlir", STEP), "-p", "default, lower-to-stablehlo", "--donate", "0").out
    assert "stablehlo.subtract %arg0" in out and "tf.aliasing_output = 0" in out
    assert "donatable" in cli("opt", write("b.mlir", out)).out


@pytest.mark.parametrize("pipeline", ["cse", "lower-to-stablehlo"])
def test_locations_are_printed_on_request(cli, pipeline):
    write("a.mlir", STEP)
    assert 'loc("a.mlir":4:8)' in cli("opt", "a.mlir", "-p", pipeline, "--mlir-print-debuginfo").out
    assert "loc(" not in cli("opt", "a.mlir", "-p", pipeline).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--timng"], "did you mean '--timing'"),
        (["another.mlir"], "unexpected argument"),
        (["-p", "csee"], "did you mean 'cse'"),
        (["-p", "cse{a=1}"], "no option 'a'"),
        (["-p", "cse{"], "cannot read the pipeline"),
        (["-p", "default{a=1}"], "has no options"),
        (["-p", "tuplify-params{threshold=x}"], "bad options"),
        (["-p", "fit-memory{budget=1.5XB}"], "cannot read the size"),
        (["-p", "lower-to-stablehlo,cse"], "must come last"),
        (["--donate", "3-1"], "cannot read the donation"),
        (["--print-ir-after=nope"], "unknown pass 'nope'"),
        (["--mlir-print-ir-before", "cse,"], "expected the name of a pass"),
        (["--html", "out"], "two outputs"),
    ],
)
def test_bad_usage_is_reported_before_the_file_is_read(cli, arguments, message):
    status, out, err = cli("opt", "missing.mlir", "-o", "out", *arguments)
    assert (status, out, os.listdir()) == (2, "", [])
    assert message in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, [], "cannot read a.mlir"),
        (b"", [], "is empty"),
        (b"\x00\x01\xff", [], "binary file"),
        (STEP.encode()[:120], [], "a.mlir:3:"),
        (STEP.encode(), ["--donate", "3"], "out of range"),
    ],
)
def test_a_bad_program_leaves_the_output_as_it_was(cli, content, arguments, message):
    if content is not None:
        Path("a.mlir").write_bytes(content)
    status, _, err = cli("opt", "a.mlir", "-o", write("out", "old"), *arguments)
    assert status == 1 and message in err
    assert Path("out").read_text() == "old" and set(os.listdir()) <= {"a.mlir", "out"}


@pytest.mark.parametrize(("path", "message"), [("no/out", "no folder no"), (".", "a folder"), ("/dev/full", "space")])
def test_an_unwritable_output_is_an_error_and_no_other_output_appears(cli, path, message):
    status, _, err = cli("opt", write("a.mlir", STEP), "-o", path, "--html", "page.html")
    assert status == 1 and f"cannot write {path}" in err and message in err
    assert os.listdir() == ["a.mlir"]


def test_an_output_keeps_its_link_and_its_permissions(cli):
    os.chmod(write("target", "old"), 0o640)
    os.symlink("target", "link")
    assert cli("opt", write("a.mlir", STEP), "-o", "link").status == 0
    assert os.path.islink("link") and stat.S_IMODE(os.stat("target").st_mode) == 0o640
    assert Path("target").read_text() == str(lazyhlo.parse(STEP))
    assert cli("opt", "a.mlir", "-o", os.devnull) == (0, "", "") and stat.S_ISCHR(os.stat(os.devnull).st_mode)


def test_dev_stdout_appends_and_a_closed_pipe_is_silent(cli):
    lines = "".join(f"%v{index} = lazy.negate %x\n" for index in range(3000))
    write("a.mlir", f"lazy.graph @main(%x: tensor<f32>) {{\n{lines}lazy.return %x }}")
    done = shell(
        "echo first > log; lazyhlo-opt a.mlir -o /dev/stdout >> log; lazyhlo-opt a.mlir | head -c1; exit $PIPESTATUS"
    )
    assert done == (141, "l", "")
    assert Path("log").read_text().startswith("first\nlazy.graph")


def test_lazy_text_loads_neither_jax_nor_torch(cli):
    write("a.mlir", STEP)
    err = shell("lazyhlo-opt a.mlir -p default --donate all --statistics", PYTHONPROFILEIMPORTTIME="1").err
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "xdsl" in imported and not imported & {"jax", "jaxlib", "torch", "matplotlib"}


def test_dump_flags(cli):
    def headers(*flags):
        err = cli("opt", write("a.mlir", STEP), "-p", "infer-shapes,dce,cse", *flags).err
        return [" ".join(line.split()[4:6]) for line in err.splitlines() if "IR Dump" in line]

    assert headers("--print-ir-before=dce", "--mlir-print-ir-after=cse") == ["Before dce", "After cse"]
    assert headers("--print-ir-after-all") == ["After infer-shapes", "After dce", "After cse"]
    assert headers("--print-ir-after-change") == ["After infer-shapes", "After cse"]
    assert len(headers("--mlir-print-ir-before-all")) == 3
    _, out, err = cli("opt", "a.mlir", "-p", "cse", "--dump-dir", "dumps", "--mlir-timing", "--mlir-pass-statistics")
    assert sorted(os.listdir("dumps")) == ["00-input.mlir", "01-cse.mlir"]
    assert Path("dumps/01-cse.mlir").read_text() == out
    assert "1  ops merged" in err and "%)  cse" in err


def test_list_passes(cli):
    out = cli("opt", "--list-passes").out
    assert "alias-buffers{enabled=true}" in out and "fit-memory{budget=" in out and "lower-to-stablehlo" in out


def test_a_split_file_keeps_true_lines_and_goes_on_after_an_error(cli):
    status, out, err = cli("opt", write("a.mlir", "// -----\n".join([STEP, MISMATCH, STEP])), "--split-input-file")
    assert status == 1 and err.startswith("a.mlir:10:7: error") and out.count("lazy.graph") == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MISMATCH, "unexpected error: lazy.add cannot broadcast"),
        ("// expected-error @+1 {{cannot broadcast}}\n" + MISMATCH, "was not produced"),
        ("// expected-error @+2 {{another message}}\n" + MISMATCH, "was not produced"),
        ("// expected-error @+2 {{cannot broadcast}}\n" + STEP, "was not produced"),
        ("// expected-error @+3 {{cannot}}\n// expected-error @+2 {{cannot}}\n" + MISMATCH, "was not produced"),
        ("// expected-error {cannot broadcast}\n" + STEP, "write expected-error"),
    ],
)
def test_verify_diagnostics_fails(cli, text, message):
    status, _, err = cli("opt", write("a.mlir", text), "--verify-diagnostics")
    assert status == 1 and message in err


@pytest.mark.parametrize(("line", "where"), [(0, "@+2"), (1, "@below"), (2, "@above"), (3, "@-2")])
def test_verify_diagnostics_finds_the_line(cli, line, where):
    lines = MISMATCH.split("\n")
    lines.insert(line, f"// expected-error {where} {{{{cannot broadcast}}}}")
    assert cli("opt", write("a.mlir", "\n".join(lines)), "--verify-diagnostics") == (0, "", "")
