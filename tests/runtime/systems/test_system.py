"""What every system's module promises. tests/platforms runs this file on the other systems too."""

import ctypes
import os
import sys
import time

import pytest

from cliffless.runtime.systems import linux, system


def write(path, content):
    system.write_atomically(str(path), [memoryview(content[:2]), memoryview(content[2:])], private=True)


def mapped(path):
    descriptor = system.open_private(str(path))
    try:
        return system.map_file(descriptor, path.stat().st_size)
    finally:
        os.close(descriptor)


def let_everyone_write(path):
    if sys.platform != "win32":
        path.chmod(0o777)
        return
    security, description, access_list = ctypes.windll.advapi32, ctypes.c_void_p(), 4
    parse = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:(A;;FA;;;WD)", 1, ctypes.byref(description), None)
    assert security.SetFileSecurityW(str(path), access_list, description)


def test_it_has_every_function_that_linux_has():
    def functions(module):
        values = vars(module).items()
        ours = {name for name, value in values if "runtime.systems" in getattr(value, "__module__", "")}
        return {name for name in ours if not name.startswith("_")}

    assert {"map_file", "start_thread"} < functions(linux) <= functions(system)


def test_memory_starts_zeroed_and_keeps_its_content_as_it_grows_and_shrinks():
    memory = system.private_memory(2**16)
    memory[:5] = b"arena"
    memory = system.grown_memory(memory, 2**22, huge_pages=True)
    assert memory[:] == b"arena".ljust(2**22, b"\0")
    memory = system.grown_memory(memory, 2**14)
    system.release_free_memory()
    assert memory[:] == b"arena".ljust(2**14, b"\0")


def test_a_file_is_written_byte_for_byte(tmp_path):
    write(tmp_path / "file", bytes(range(256)))
    assert mapped(tmp_path / "file") == bytes(range(256))
    assert os.listdir(tmp_path) == ["file"]


def test_a_mapped_file_can_be_replaced_and_deleted_and_its_mapping_keeps_the_content(tmp_path):
    write(tmp_path / "file", b"old weights")
    old = mapped(tmp_path / "file")
    write(tmp_path / "file", b"new weights")
    new = mapped(tmp_path / "file")
    system.delete(str(tmp_path / "file"))
    assert (bytes(old), bytes(new)) == (b"old weights", b"new weights")
    del old, new
    for name in os.listdir(tmp_path):
        system.delete(str(tmp_path / name))
    assert os.listdir(tmp_path) == []


def test_a_write_that_fails_leaves_nothing(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises((IsADirectoryError, PermissionError)):
        write(tmp_path / "folder", b"weights")
    assert os.listdir(tmp_path) == ["folder"]


def test_what_others_can_write_to_is_not_private(tmp_path):
    folder = tmp_path / "cache"
    folder.mkdir(0o700)
    write(folder / "file", b"code")
    assert [system.is_private(str(path)) for path in (folder, folder / "file")] == [True, True]
    let_everyone_write(folder / "file")
    assert system.open_private(str(folder / "file")) is None
    let_everyone_write(folder)
    assert not system.is_private(str(folder))


def test_neither_a_missing_file_nor_a_folder_is_opened(tmp_path):
    assert [system.open_private(str(path)) for path in (tmp_path / "missing", tmp_path)] == [None, None]


def test_a_file_is_marked_as_used_and_its_time_of_change_cannot_be_set_back(tmp_path):
    write(tmp_path / "file", b"code")
    os.utime(tmp_path / "file", (10**9, 10**9))
    descriptor = system.open_private(str(tmp_path / "file"))
    changed_at = system.changed_at(descriptor) / 1e9
    system.mark_used(descriptor)
    os.close(descriptor)
    assert [changed_at, (tmp_path / "file").stat().st_mtime] == pytest.approx([time.time()] * 2, abs=600)


def test_the_machine_has_cores_and_memory():
    assert system.usable_cores() >= 1
    assert system.fast_cores() in (None, *range(1, 1024))
    assert 2**28 < system.usable_memory() < 2**46


@pytest.mark.skipif(sys.platform != "win32", reason="reads Windows's records")
@pytest.mark.parametrize(("affinity", "cores", "fast"), [(None, 6, 2), (0b00110011, 3, 1), (0b11110000, 4, None)])
def test_windows_counts_the_cores_of_the_highest_class_as_fast(monkeypatch, affinity, cores, fast):
    def record(efficiency_class, cpus):
        return bytes([0, 0, 0, 0, 48, 0, 0, 0, 0, efficiency_class, *[0] * 20, 1, 0, cpus, *[0] * 15])

    records = [record(1, 0b11), record(1, 0b1100), *(record(0, 1 << cpu) for cpu in range(4, 8))]
    monkeypatch.setattr(system, "_core_records", lambda: b"".join(records))
    monkeypatch.setattr(system, "_affinity", lambda: affinity)
    assert (system.usable_cores(), system.fast_cores()) == (cores, fast)
