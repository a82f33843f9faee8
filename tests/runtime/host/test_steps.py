import numpy as np
import pytest

from cliffless.errors import InputError, UnsupportedError
from cliffless.runtime import host
from cliffless.runtime.boundary import decode


def test_the_names_that_stored_programs_call_stay():
    promised = """non_zero determinant fourier_transform
        random_uniform random_normal sequence_construct sequence_insert sequence_erase sequence_length sequence_at
        sequence_concat sequence_split optional_wrap optional_has optional_get zip_map vectorize_map strings
        string_equal string_concat string_split string_normalize regex_match format_numbers parse_numbers unique
        look_up count_ngrams"""
    for name in promised.split():
        with pytest.raises(InputError, match=f"{name}.*unexpected keyword"):
            host.call(name, [], {"unheard_of": 0}, [])
    with pytest.raises(UnsupportedError, match="upgrade"):
        host.call("from_the_future", [], {}, [])


def test_sequences_that_share_a_start_keep_their_own_ends_and_their_own_copies():
    objects, reused = [], np.array(1)
    (start,) = host.call("sequence_construct", [reused], {}, objects)
    reused[...] = 2
    (first,) = host.call("sequence_insert", [start, reused], {}, objects)
    reused[...] = 3
    (second,) = host.call("sequence_insert", [start, reused], {}, objects)
    lists = [decode({"codec": "seq(tensor(int64))"}, handle, objects) for handle in (start, first, second)]
    assert lists == [[1], [1, 2], [1, 3]]


@pytest.mark.parametrize("shape", [(), (0,), (9,), (2, 0), (3, 1, 4)])
def test_non_zero_lists_coordinates_at_any_rank(shape):
    x = np.random.default_rng(0).integers(0, 2, shape)
    np.testing.assert_array_equal(host.call("non_zero", [x], {}, [])[0], np.argwhere(x).T, strict=True)
