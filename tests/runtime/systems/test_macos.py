import pytest

from cliffless.runtime.systems import macos


@pytest.mark.parametrize(
    ("levels", "fast"),
    [
        ({"Performance": 8, "Efficiency": 4}, 8),
        ({"Super": 6, "Performance": 12}, None),
        ({"Standard": 3}, None),
    ],
    ids=["M2 Pro", "M5 Pro", "virtual machine"],
)
def test_only_efficiency_cores_are_slow(monkeypatch, levels, fast):
    values = {"hw.nperflevels": len(levels).to_bytes(4, "little")}
    for level, (name, cores) in enumerate(levels.items()):
        values[f"hw.perflevel{level}.name"] = name.encode() + b"\0"
        values[f"hw.perflevel{level}.physicalcpu"] = cores.to_bytes(4, "little")
    monkeypatch.setattr(macos, "_sysctl", values.get)
    assert macos.fast_cores() == fast
