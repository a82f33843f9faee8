"""Tokenizer and RegexFullMatch, whose patterns are RE2's."""

import numpy as np
import pytest

from cliffless.errors import ModelError
from cliffless.runtime import host
from cliffless.runtime.boundary import decode, encode
from tests.formats.onnx.support import assert_agrees, run, single
from tests.session.support import cached_file, run_python

TEXTS = np.array(["new york, New York", "café мир\n東京 x", "", "abcd  ab--c_9\v!", " a\n", "\U0001f600é"], object)


def tokenizer(texts, mark=0, mincharnum=1, **patterns):
    texts = np.array(texts, object)
    return single("com.microsoft.Tokenizer", texts, mark=mark, mincharnum=mincharnum, pad_value="#", **patterns)


@pytest.mark.parametrize(
    ("text", "attributes", "tokens"),
    [
        ("new york", {"tokenexp": "new|new york"}, ["new york"]),
        ("café мир", {"tokenexp": r"\p{L}+"}, ["café", "мир"]),
        ("ab1 C", {"tokenexp": "[[:alpha:]]+"}, ["ab", "C"]),
        ("abcd", {"tokenexp": "ab|bcd", "mincharnum": 3}, ["bcd"]),
        ("éé ééé", {"tokenexp": r"\S+", "mincharnum": 3}, ["ééé"]),
        ("a->b", {"separators": ["-|->"]}, ["a", "b"]),
        ("a、b。c", {"separators": [r"\pP"]}, ["a", "b", "c"]),
    ],
)
def test_tokens_are_the_longest_matches_of_re2(text, attributes, tokens):
    assert run(*tokenizer([text], **attributes))[0].tolist() == [tokens]


@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": r"\b\w\w+\b", "mark": 1},
        {"tokenexp": r"\w*"},
        {"tokenexp": r"\w+?"},
        {"tokenexp": r"^.|.$"},
        {"tokenexp": r"(?i)(new) (YORK)|\p{Han}", "mincharnum": 2},
        {"tokenexp": "absent", "mark": 1},
        {"tokenexp": "."},
        {"separators": [""], "mark": 1},
        {"separators": [r"\s", "-+", "^a"], "mincharnum": 2},
        {"separators": ["(?m)^"]},
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 2},
        {"tokenexp": r"[^\w,]"},
        {"separators": [" ", "[.]", r"\!", r"\W+", "-"]},
    ],
    ids=str,
)
def test_tokens_agree_with_onnxruntime(attributes):
    texts = [text for text in TEXTS if text and text[-1] != "\n"] if "(?m)^" in str(attributes) else TEXTS
    assert_agrees(*tokenizer(texts, **attributes))


@pytest.mark.parametrize("pattern", [r"[\p{L}\s]+", r"[[:ascii:]]*", r"[\w\s!-]+", r" a$\n", r"\Q\E|\x{1F600}.\z"])
def test_full_matches_agree_with_onnxruntime(pattern):
    assert_agrees(*single("RegexFullMatch", TEXTS, pattern=pattern))


def test_a_pattern_cannot_backtrack():
    model = single("RegexFullMatch", np.array(["a" * 200, "a" * 200 + "b"], object), pattern="(a+)+b")
    assert run(*model)[0].tolist() == [False, True]


def test_a_pattern_that_only_python_reads_still_runs():
    assert run(*tokenizer(["ab, cd"], tokenexp=r"\w+(?=,)"))[0].tolist() == [["ab"]]


def test_a_malformed_pattern_is_refused_by_name_and_nothing_is_logged(capfd):
    with pytest.raises(ModelError, match=r"RE2 cannot read the pattern '\(a': missing \)"):
        run(*tokenizer(["a"], separators=[" ", "(a"]))
    assert capfd.readouterr().err == ""


def test_a_stored_step_that_names_no_dialect_keeps_its_meaning():
    objects, strings = [], {"codec": "tensor(string)"}
    attributes = {"pattern": "new|new york", "separators": [], "shortest": 1, "marked": True, "filler": "#"}
    (tokens,) = host.call("tokenize", [encode(strings, ["new york", ""], objects)], attributes, objects)
    assert decode(strings, tokens, objects).tolist() == [["\2", "new", "\3"], ["\2", "\3", "#"]]


def test_without_re2_a_load_says_what_to_install(tmp_path):
    path = cached_file(tmp_path, tokenizer(["a"], tokenexp="a+")[0].SerializeToString())
    script = """
        sys.modules["re2"] = None
        options = cliffless.SessionOptions()
        for options.enable_cache in True, False:
            try:
                cliffless.InferenceSession(sys.argv[1], options)
            except cliffless.UnsupportedError as error:
                print(error)
    """
    assert run_python(script, path).count("pip install google-re2") == 2
