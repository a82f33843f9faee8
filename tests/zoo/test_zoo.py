import subprocess
import sys

import onnx
import pytest

from cliffless import zoo
from cliffless.errors import InputError
from tests.session.support import run_python


@pytest.mark.parametrize(("name", "convolutions"), list(zip(zoo.NAMES, (53, 53, 110, 58))))
def test_each_network_is_valid_and_has_its_published_depth(name, convolutions):
    model = zoo.build(name)
    onnx.checker.check_model(model)
    assert sum(node.op_type == "Conv" for node in model.graph.node) == convolutions


def test_a_network_is_built_once_and_always_alike():
    file = zoo.path("mobilenetv2")
    written = file.stat().st_mtime_ns
    assert zoo.path("mobilenetv2").stat().st_mtime_ns == written
    assert file.read_bytes() == zoo.build("mobilenetv2").SerializeToString()


def test_without_a_writable_cache_a_network_lasts_as_long_as_the_process(tmp_path):
    (tmp_path / "file").touch()
    script = "from cliffless import zoo; print(zoo.path('mobilenetv2').stat().st_size, len(os.listdir(sys.argv[1])))"
    printed = run_python(script, tmp_path, CLIFFLESS_CACHE=str(tmp_path / "file" / "cache"), TMPDIR=str(tmp_path))
    assert printed == f"{zoo.path('mobilenetv2').stat().st_size} 2"
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="mobilenetv2, resnet50"):
        zoo.path("../vgg")


def test_the_zoo_and_the_command_line_import_nothing_heavy():
    code = "import sys, cliffless.zoo, cliffless.cli; sys.exit(bool({'onnx', 'llvmlite'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
