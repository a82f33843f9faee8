from cliffless.measure.reports.tables import TextTable


def test_kernel_names_move_below_a_table_that_is_too_wide():
    table = TextTable("Layers", ["layer", "kernel"], [["a", "x" * 50], ["b", ""], ["c", "x" * 50]])
    assert table.fitted(80) is table
    assert table.fitted(40) == TextTable(
        "Layers", table.headings, [["a", "[1]"], ["b", ""], ["c", "[1]"]], "[1] " + "x" * 50
    )
