"""Tiny wheels, which uv takes in place of any real index."""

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
