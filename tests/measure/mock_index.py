"""Tiny wheels, which uv takes in place of any real index."""

import contextlib
import http.server
import threading
import zipfile


def write_wheel(folder, name, version):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        about = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


def configure_uv(folder, monkeypatch, settings):
    """Give uv these settings and no others, and give it and cliffless empty caches."""
    (folder / "uv.toml").write_text(settings)
    for name in "UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_OFFLINE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_CONFIG_FILE", str(folder / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(folder / "uv"))
    monkeypatch.setenv("CLIFFLESS_CACHE", str(folder / "cache"))


def offer_from_folder(folder, monkeypatch, **versions):
    """Offer each package at its versions. Return the folder of wheels."""
    wheels = folder / "wheels"
    wheels.mkdir()
    for name, numbers in versions.items():
        for number in numbers:
            write_wheel(wheels, name, number)
    configure_uv(folder, monkeypatch, f"no-index = true\noffline = true\nfind-links = ['{wheels}']\n")
    return wheels


@contextlib.contextmanager
def offer_from_server(folder, monkeypatch, package, versions, status=lambda request: 200, yanked=()):
    """Serve one package's page on the loopback. `status` gives the answer to each request, by its number."""
    marks = {version: " data-yanked" if version in yanked else "" for version in versions}
    files = {version: f"{package}-{version}-py3-none-any.whl" for version in versions}
    page = "".join(f'<a href="/{files[each]}"{marks[each]}>{files[each]}</a>' for each in versions).encode()
    for version in versions:
        write_wheel(folder, package, version)
    requests = []

    class Index(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def do_GET(self):
            if self.path.endswith(".whl"):
                return super().do_GET()
            requests.append(self.path)
            self.send_response(status(len(requests)))
            self.send_header("Content-Type", "text/html")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            return self.wfile.write(page)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        configure_uv(folder, monkeypatch, f"index-url = 'http://127.0.0.1:{server.server_port}/simple'\n")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        try:
            yield
        finally:
            server.shutdown()
