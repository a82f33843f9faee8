import pytest

from cliffless.errors import InputError
from cliffless.measure.inputs.axis_options import parse_axis
from cliffless.measure.inputs.feeds import make_feeds
from cliffless.measure.inputs.sizes import other_sizes
from cliffless.measure.inputs.specs import InputSpec

IMAGE = [InputSpec("x", "float32", ("batch", 3, "height", "width"))]
UNNAMED = [InputSpec("ids:0", "int32", (-1, -1)), InputSpec("mask:0", "int32", (-1, -1))]


def decoder(total, new="new", past="past", layers=1):
    caches = [InputSpec(f"past_key_values.{i}.key", "float32", ("batch", 2, past, 4)) for i in range(layers)]
    ids, positions = (InputSpec(name, "int64", ("batch", new)) for name in ("input_ids", "position_ids"))
    return [ids, InputSpec("attention_mask", "int64", ("batch", total)), *caches, positions]


def shapes(specs, *axes, given=(), **options):
    return [[array.shape for array in feed.values()] for feed in make_feeds(specs, given, axes=axes, **options)]


def lengths(specs, *axes, given=()):
    """The new, total and past lengths of a decoder's feed."""
    [[ids, mask, cache, _]] = shapes(specs, *axes, given=given)
    return ids[1], mask[1], cache[2]


def test_an_axis_is_set_in_all_inputs_and_repeating_it_gives_turns():
    assert shapes(IMAGE, "height=32", "height=64,96", "batch=2") == [[(2, 3, size, 224)] for size in (32, 64, 96)]
    assert {shape[0] for shape in shapes(decoder("total"), "batch=3")[0]} == {3}


def test_the_usual_shape_fills_the_axes_that_are_left_open():
    assert shapes(IMAGE, "height=32", usual=["1,3,640,640"]) == [[(1, 3, 32, 640)]]


def test_an_axis_without_a_name_is_reached_by_its_place_and_its_like_follow():
    assert shapes(UNNAMED, "ids:0:1=9") == [[(1, 9), (1, 9)]]
    assert shapes(UNNAMED, given=["mask:0=2,5"]) == [[(2, 5), (2, 5)]]


@pytest.mark.parametrize("total", ["total", "past + new", "past + 1", "new+past", None])
def test_a_decoders_mask_covers_past_and_new_tokens(total):
    assert lengths(decoder(total)) == (1, 65, 64)
    assert lengths(decoder(total), "new=8", "past=100") == (8, 108, 100)
    assert lengths(decoder(total), "past=0", "new=5") == (5, 5, 0)
    assert lengths(decoder(total), given=["input_ids=1,3", "attention_mask=1,10"]) == (3, 10, 7)


def test_a_decoder_with_a_fixed_step_or_without_room_for_a_past_still_agrees():
    assert lengths(decoder("total", new=1), "total=30") == (1, 30, 29)
    assert lengths(decoder("new")) == (64, 64, 0)
    assert lengths(decoder("total", past=None)) == (1, 65, 64)


def test_a_shared_cache_may_be_longer_than_its_mask():
    assert lengths(decoder("total"), "new=1", "past=512", "total=20") == (1, 20, 512)


def test_declared_sums_are_solved_both_ways_and_a_hyphen_is_no_minus():
    specs = [InputSpec("a", "float32", (1, "n")), InputSpec("b", "float32", ("batch-size", "2*n - 1"))]
    assert shapes(specs, "n=5", "batch-size=2") == [[(1, 5), (2, 9)]]
    assert shapes(specs, given=["b=1,11"]) == [[(1, 6), (1, 11)]]


def test_other_sizes_of_a_decoder_keep_its_lengths_and_positions():
    specs = decoder("total")
    feeds = other_sizes(specs, make_feeds(specs, axes=["new=4"])[0])
    assert len(feeds) > 8
    for feed in feeds:
        ids, mask, cache, positions = feed.values()
        assert mask.shape[1] == ids.shape[1] + cache.shape[2]
        assert positions[0].tolist() == list(range(cache.shape[2], mask.shape[1]))


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        (" n = 7 ", [7]),
        ("n=64..1024", list(range(64, 1025, 32))),
        ("n=1..100", [1, 2, *range(4, 101, 4)]),
        ("n=3...9:3", [3, 6, 9]),
    ],
)
def test_sizes_and_ranges_are_read_as_people_type_them(text, sizes):
    assert (parse_axis(text).name, parse_axis(text).sizes) == ("n", sizes)


@pytest.mark.parametrize(
    ("specs", "axes", "given", "reason"),
    [
        (IMAGE, ["hieght=3"], [], "It has batch, height, width. Did you mean height"),
        (IMAGE, ["height"], [], "expected NAME=SIZE"),
        (IMAGE, ["height=-1"], [], "expected NAME=SIZE"),
        (IMAGE, ["height=1,024"], [], "without one"),
        (IMAGE, ["height=9..3"], [], "from a smaller size"),
        (IMAGE, ["height=1..99999:1"], [], "limit of 512"),
        (IMAGE, ["height=1,2", "width=1,2,3"], [], "give it 1 or 3"),
        (IMAGE, ["height=9"], ["1,3,8,8"], r"contradicts .* x \(float32, \[batch, 3, height, width\]\)"),
        (UNNAMED, ["length=3"], [], "It has ids:0:0, ids:0:1, mask:0:0"),
        ([InputSpec("x", "float32", (2,))], ["n=3"], [], "are fixed"),
        (decoder("total"), ["total=3", "new=8"], [], "no size of the axis past agrees with"),
    ],
)
def test_a_wrong_axis_says_why(specs, axes, given, reason):
    with pytest.raises(InputError, match=reason):
        make_feeds(specs, given, axes=axes)


def test_an_error_about_many_inputs_is_short_and_names_their_axes():
    with pytest.raises(InputError) as error:
        make_feeds(decoder("total", layers=60), ["1,5"])
    assert "past_key_values.{0..59}.key (float32, [batch, 2, past, 4])" in str(error.value)
    assert len(str(error.value)) < 300
