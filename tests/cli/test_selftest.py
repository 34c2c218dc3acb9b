"""`doctor --selftest`, on the stand-in card."""

import json
import os
import signal
import time

import pytest

from tilewright import blas, ops
from tilewright.cli import main
from tilewright.cli.selftest.cases import CASES, Case, examples_folder


@pytest.fixture
def selftest(card, tmp_path):
    def run(*words, code):
        assert main(["doctor", "--selftest", "--report", str(tmp_path / "report.json"), *words]) == code
        return json.loads((tmp_path / "report.json").read_text())

    return run


def test_every_example_and_routine_has_a_case():
    examples = {f"examples/{file.stem}" for file in examples_folder().glob("*.py")}
    routines = {f"ops.{name}" for name in ops.__all__} | {f"blas.{name}" for name in blas.__all__}
    made_of_operators = {"examples/distilgpt2"}  # it also needs a download
    assert {name.split()[0] for name in CASES} == (examples | routines) - made_of_operators


def test_the_report_has_versions_values_and_times(selftest):
    report = selftest("--only", "vector_add", "--only", "matmul_gelu", code=0)
    assert (report["card"], report["cann"], report["bisheng"]) == ("Ascend910B3", "8.5", "stand-in bisheng")
    assert [result["kernel"] for result in report["results"]] == ["examples/vector_add", "examples/matmul_gelu"]
    for result in report["results"]:
        assert result["difference"] == result["graph_difference"] == 0
        assert result["card_us"] == pytest.approx(result["modelled_us"], rel=0.05)


def test_it_survives_each_kind_of_failure(selftest, monkeypatch):
    def misbuilt(x):
        from tilewright.deploy.cann import Cann

        Cann.find().bisheng.run(["/dev/null"], "compile the Ascend C")

    functions = {
        "crash": lambda x: os.kill(os.getpid(), signal.SIGKILL),
        "hang": lambda x: time.sleep(600),
        "compiler": misbuilt,
        "values": lambda x: x + (x.device.type == "npu"),
        "graph": lambda x: x + x[0].item(),
        "sound": lambda x: x + 1,
    }
    for name, function in functions.items():
        case = Case(lambda function=function: function, lambda rng: [rng.random(4, "float32")])
        monkeypatch.setitem(CASES, f"trial {name}", case)
    (hang,) = selftest("--only", "trial hang", "--timeout", "3", code=1)["results"]
    assert (hang["step"], hang["error"]) == ("build and run on the card", "there was no answer in 3 seconds")
    monkeypatch.delitem(CASES, "trial hang")
    crash, compiler, values, graph, sound = selftest("--only", "trial", code=1)["results"]
    assert "crashed (Killed)" in crash["error"] and "could not compile the Ascend C" in compiler["error"]
    assert values["step"] == "compare" and values["difference"] > 0.5
    assert graph["step"] == "capture and replay a graph" and graph["difference"] == 0
    assert sound["passed"]


def test_an_unsupported_card_is_reported(selftest, card):
    card.name = "Ascend310P3"
    report = selftest(code=1)
    assert "is Ascend310P3" in report["error"] and report["cann"] == "8.5" and not report["results"]


def test_without_a_card_it_says_what_it_needs(capsys, tmp_path):
    assert main(["doctor", "--selftest", "--report", str(tmp_path / "report.json")]) == 1
    assert "needs an Ascend card" in capsys.readouterr().err
