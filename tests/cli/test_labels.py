import json

import pytest

from cliffless import InputError
from cliffless.cli import labels
from cliffless.cli.labels import read_labels

NAMES = ["tench, Tinca tinca", "café", "potter's wheel", "crane", "crane", *(f"kind {letter}" for letter in "abcdefg")]
NUMBERED = dict(enumerate(NAMES))


def lines(template, start=0):
    return [template.format(number=number, name=name) for number, name in enumerate(NAMES, start)]


FORMS = {
    "lines": NAMES,
    "lines from Windows": "\ufeff" + " \r\n".join(NAMES) + "\r\n\r\n",
    "lines with a comment": ["# twelve classes", *NAMES],
    "double-spaced lines": "\n\n".join(NAMES),
    "quoted lines": lines('"{name}"'),
    "synsets": lines("n0144{number:04} {name}"),
    "numbered lines": lines("{number} {name}"),
    "numbered lines sorted as text": sorted(lines("{number}: {name}")),
    "numbered from one": lines("{number}. {name}", 1),
    "numbered with tabs": lines("{number}\t{name}"),
    "numbered synsets": lines("{number},n0144{number:04},{name}"),
    "numbers last": sorted(lines('"{name}",{number}')),
    "YAML": ["names:", *lines("  {number}: {name}")],
    "JSON list": json.dumps(NAMES),
    "indented JSON list": json.dumps(NAMES, indent=2),
    "JSON map": json.dumps({str(number): name for number, name in NUMBERED.items()}, sort_keys=True),
    "JSON pairs": json.dumps(list(NUMBERED.items())[::-1]),
    "JSON objects": json.dumps([{"id": number, "name": name} for number, name in NUMBERED.items()][::-1]),
    "Keras": json.dumps({number: ["n01440764", name] for number, name in NUMBERED.items()}),
    "Hugging Face": json.dumps({"hidden_size": 8, "label2id": {"crane": 4}, "id2label": NUMBERED}, indent=2),
    "Python dict": repr(NUMBERED).replace("', ", "',\n "),
    "CSV": ["index,mid,display_name", *lines('{number},/m/09x0r,"{name}"')[::-1]],
    "CSV without quotes": ["class,label", *lines("{number},{name}")],
    "CSV without a header": lines('{number},"{name}"')[::-1],
    "CSV with floats": ["id,name", *lines('{number}.0,"{name}"')[::-1]],
    "CSV with floats and an empty column": lines("{number}.0;{name};")[::-1],
    "JSON from a web page": ["```json", "// exported", json.dumps(NAMES), "```"],
    "CSV without numbers": ["name,count", *lines('"{name}",{number}')],
    "CSV from a spreadsheet": ["Animals;", ";", "Class Name;Class ID", *sorted(lines("{name};{number}")), ";"],
    "CSV with other headings": ["Nr;Bezeichnung", *lines("{number};{name}")],
    "one row": ", ".join(lines('"{name}"')),
}


def read(folder, content):
    text = "\n".join(content) + "\n" if isinstance(content, list) else content
    (folder / "labels").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_labels(folder / "labels").names


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_names(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == NUMBERED


@pytest.mark.parametrize("text", ['{"dog": 1, "cat": 0}', '{"label2id": {"dog": "1", "cat": "0"}}'])
def test_a_map_may_go_from_names_to_numbers(tmp_path, text):
    assert read(tmp_path, text) == {0: "cat", 1: "dog"}


def test_numbers_may_leave_gaps(tmp_path):
    assert read(tmp_path, ["0  person", "1  bicycle", "12  stop sign"]) == {0: "person", 1: "bicycle", 12: "stop sign"}


@pytest.mark.parametrize(
    "names",
    [
        ["2", "0", "1"],
        ["0-2", "4-6", "8-12"],
        ["1 star", "2 stars", "3 stars"],
        ["30 km/h", "20 km/h", "stop"],
        ["1 euro", "50 cents", "note"],
        ["[PAD]", "[UNK]", "#", "{"],
        ["red, green", "blue, white"],
    ],
    ids=lambda names: names[0],
)
def test_names_that_only_look_like_another_form_stay_whole(tmp_path, names):
    assert read(tmp_path, names) == dict(enumerate(names))


FAULTS = {
    "holds no names": "\n",
    r"class 1 is both 'b' \(line 2\) and 'c' \(line 3\)": "0: a\n1: b\n1: c",
    "line 3 is 'c'": "0 a\n1 b\nc\n3 d",
    "cut off or damaged: .* line 3": '[\n "a",\n "b"',
    "the key '1' appears twice": '{"0": "a", "1": "b", "1": "c"}',
    "or with `id2label` in it": '{"model_type": "vit"}',
    "expected a class's name": '["a", {"b": 1}]',
    "a field such as `name`": '[{"id": 0}]',
    "the header has 3 columns, but line 3 has 2": "id,name,count\n0,a,5\n1,b",
    "a class's number in line 3, got 'x'": "id,name\n2,a\nx,b\n0,c",
    "Save it as UTF-8": "a\nb".encode("utf-16"),
    "starts as JSON does": "[" * 100_000,
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(tmp_path, message):
    with pytest.raises(InputError, match=f"--labels .*labels: .*{message}"):
        read(tmp_path, FAULTS[message])


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "MOST_CHARACTERS", 10)
    with pytest.raises(InputError, match="past the limit of 10 characters"):
        read(tmp_path, NAMES)
