import numpy as np
import pytest

from cliffless import InputError
from cliffless.cli.classes import top_classes
from cliffless.cli.labels import read_labels

IMAGENET = [f"kind {number}" for number in range(1000)]


def ranking(folder, lines, *outputs):
    (folder / "labels").write_text("\n".join(lines))
    return top_classes(outputs, read_labels(folder / "labels"))


def falling(count):
    """Scores that rank the classes in their order."""
    return -np.arange(count, dtype=np.float32)[None]


@pytest.mark.parametrize(
    ("lines", "names", "assumption"),
    [
        (["a", "b", "c"], ["a", "b", "c"], ""),
        (["background", "b", "c"], ["background", "b", "c"], ""),
        (["a", "", "b", "c"], ["a", "b", "c"], ""),
        (["1 a", "2 b", "3 c"], ["a", "b", "c"], ""),
        (["0: a", "2: c"], ["a", "(class 1)", "c"], ""),
        (["b", "c"], ["background", "b", "c"], "Class 0 is taken for a background. If a line is missing"),
        (["1 b", "2 c"], ["background", "b", "c"], "Class 0 is taken for a background"),
        (["__background__", "a", "b", "c"], ["a", "b", "c"], "The first, '__background__', is left out"),
        (["a", "b", "c", "background"], ["a", "b", "c"], "The last, 'background', is left out"),
        (["none", "a", "b", "c"], ["a", "b", "c"], "'none', is taken for a background or a header"),
        (["a", "", "c"], ["a", "(class 1)", "c"], "Each blank line is taken for a class"),
        (["label", "a", "b"], ["label", "a", "b"], "If it is a header, a line is missing"),
    ],
)
def test_names_are_matched_to_three_scores_and_any_assumption_is_stated(tmp_path, lines, names, assumption):
    result = ranking(tmp_path, lines, falling(3))
    assert result.best == [list(zip(names, [0, -1, -2]))]
    assert assumption in result.assumption if assumption else not result.assumption


@pytest.mark.parametrize(
    ("lines", "scores", "message"),
    [
        (["background", *IMAGENET[:-1]], 1001, "lists 'background' already, so a line is missing"),
        (IMAGENET[:-1], 1000, "a line seems to be missing"),
        (IMAGENET[:-1], 1001, "names 999 classes, but the model gives 1001 scores"),
    ],
)
def test_a_list_that_lost_its_last_line_is_refused(tmp_path, lines, scores, message):
    with pytest.raises(InputError, match=message):
        ranking(tmp_path, lines, falling(scores))


def test_a_lost_line_is_suspected_where_a_background_makes_up_for_it(tmp_path):
    assert "a line is missing" in ranking(tmp_path, ["background", *IMAGENET[:-1]], falling(1000)).assumption


def test_an_output_that_fits_exactly_is_preferred_and_each_item_is_ranked(tmp_path):
    result = ranking(tmp_path, ["a", "b"], falling(3), np.uint8([[1, 200], [7, 0]])[..., None, None])
    assert result == ([[("b", 200), ("a", 1)], [("a", 7), ("b", 0)]], "")
