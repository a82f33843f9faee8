import sys

from cliffless.folders import cache_folder


def test_the_chosen_cache_folder_is_made_for_its_owner_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "a" / "b"))
    assert cache_folder() == tmp_path / "a" / "b"
    assert cache_folder().stat().st_mode & 0o077 == 0


def test_linux_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("CLIFFLESS_CACHE")
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "cliffless"


def test_a_user_without_a_home_gets_no_folder_called_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLIFFLESS_CACHE", f"~{tmp_path}/cache")
    monkeypatch.setattr("os.path.expanduser", str)  # which is what it does for such a user
    assert list(tmp_path.iterdir()) == [] and [cache_folder()] == list(tmp_path.iterdir()) == [tmp_path / "cache"]
