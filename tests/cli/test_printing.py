import os
import subprocess
import sys

import pytest

from cliffless.cli.printing import printable, printable_lines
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
