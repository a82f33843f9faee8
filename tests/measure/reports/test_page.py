import re
import shutil
import subprocess

import pytest

from tests.measure.support import QUICK, cliffless, write_model

NAME = '[/b]<script>document.title=1</script><img src=x>"&'


def test_the_page_renders_by_itself_and_names_stay_text(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("needs Chromium")
    model, page = write_model(tmp_path / "m.onnx", (NAME, "b", "c", "d")), tmp_path / "page.html"
    result = cliffless("profile", model, "--engine", "onnxruntime", "--html", page, *QUICK)
    assert NAME in result.out
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}/browser", "--no-first-run"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    dom = subprocess.run([browser, *flags, page.as_uri()], capture_output=True, text=True, timeout=300).stdout
    assert "&lt;script&gt;document.title=1&lt;/script&gt;" in dom
    tags = set(re.findall(r"<(\w+)", re.sub(r'"[^"]*"', '""', dom.replace('&gt;"&amp;', ""))))
    assert {"svg", "circle", "rect", "table"} <= tags and not {"script", "img", "link"} & tags
    for heading in "Latency over time", "Distribution", "Slowest layers", "Resident memory":
        assert heading in dom
    assert "http" not in page.read_text().replace("http-equiv", "")
