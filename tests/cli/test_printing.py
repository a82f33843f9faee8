import os
import subprocess
import sys
import warnings
from unittest import mock

import onnx
import pytest
from onnx import helper

from cliffless import cli
from cliffless.escaping import printable, printable_lines
from tests.cli.commands import command, saved
from tests.measure.support import STORED


@pytest.mark.parametrize("name", ["caf\u00e9\u00a0noir", "\U0001f468\u200d\U0001f3a8", "\u6f22\u3000\u5b57"])
def test_ordinary_names_are_printed_as_they_are(name):
    assert printable(name) == name


def test_what_a_terminal_would_obey_is_escaped():
    assert printable("a\x1b[2J\n\u202e\udcff") == r"a\x1b[2J\n\u202e\udcff"
    assert printable_lines("a\r\nb\x07") == "a\nb\\x07"


def test_a_name_is_printed_in_an_ascii_locale(tmp_path):
    file = tmp_path / "a.json"
    file.write_text((STORED / "bench.json").read_text().replace("stem", "st\u00e9m"), "utf-8")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-m", "cliffless", "compare", file, file], env=environment)
    assert rb"st\xe9m" in printed


UNRULY = "a\x1b[2J\x9b\u202e"
ESCAPED = r"a\x1b[2J\x9b\u202e"


def unruly_model(operator="Relu"):
    """Every name in it would clear the screen, and the input's would also start a line."""
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [UNRULY, 2]) for name in (f"{UNRULY}\nx", UNRULY)
    )
    graph = helper.make_graph([helper.make_node(operator, [x.name], [y.name], UNRULY)], UNRULY, [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


def assert_escaped(text):
    assert ESCAPED in text
    assert not {"\x1b", "\x9b", "\u202e"} & set(text)


@pytest.mark.parametrize(
    "arguments",
    [
        "run --shape 3,2",
        "explain",
        "compile --emit graph",
        "compile --emit graph --step 0",
        "compile --emit llvm",
        "compile --emit asm",
    ],
)
def test_a_models_names_stay_text_in_what_a_command_prints(tmp_path, arguments):
    name, *options = arguments.split()
    printed = command(name, saved(tmp_path, unruly_model(), f"{UNRULY}.onnx"), *options)
    assert_escaped(printed)
    assert "\nx" not in printed


def test_a_models_names_stay_text_in_written_graphs_and_in_errors(tmp_path):
    file = saved(tmp_path, unruly_model())
    assert_escaped(command("compile", file, "--dump-passes", tmp_path / "passes", "-o", tmp_path / f"{UNRULY}.cliff"))
    assert_escaped(min((tmp_path / "passes").iterdir()).read_text("utf-8"))
    assert_escaped(command("explain", tmp_path / f"{UNRULY}.cliff"))
    assert_escaped(command("run", file, "--shape", "3,3", status=2))
    assert_escaped(command("run", saved(tmp_path, unruly_model(UNRULY)), status=2))


def test_the_caches_folder_stays_text(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / UNRULY))
    assert_escaped(command("cache", "info"))


def test_a_warning_and_an_unforeseen_error_stay_text(capsys, monkeypatch):
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # restores what `main` replaces
    monkeypatch.setattr(cli, "app", mock.Mock(side_effect=RuntimeError(UNRULY)))
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert_escaped(capsys.readouterr().err)
    assert_escaped(warnings.formatwarning(UNRULY, RuntimeWarning, "", 0))
