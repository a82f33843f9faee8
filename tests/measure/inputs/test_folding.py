from cliffless.measure.inputs.folding import fold, folded_list


def test_rows_fold_only_where_they_are_many_and_alike():
    rows = [(f"cache.{layer}.{part}", "a") for layer in range(30) for part in ("key", "value")]
    rows += [("cache.30.key", "b"), *((f"head{index}", "a") for index in range(3))]
    names = [name for name, _ in fold(rows)]
    assert names == ["cache.{0..29}.key", "cache.{0..29}.value", "cache.30.key", "head0", "head1", "head2"]
    assert sorted(index for _, indexes in fold(rows) for index in indexes) == list(range(len(rows)))


def test_numbers_with_gaps_are_not_shown_as_a_range():
    assert fold([(f"n{index}", "") for index in range(0, 20, 2)])[0][0] == "n{0,2,...,18}"


def test_a_list_of_unlike_names_ends_with_a_count():
    assert folded_list([(letter, "") for letter in "abcdefghijklmnop"]).endswith("k, l and 4 more")
