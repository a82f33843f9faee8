import numpy as np
import pytest

from cliffless.errors import InputError, UnsupportedError
from cliffless.runtime import host
from cliffless.runtime.boundary import decode


def test_the_names_that_stored_programs_call_stay():
    promised = """top_k non_zero non_max_suppression determinant fourier_transform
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


@pytest.mark.parametrize("length", [20, 5000])
def test_top_k_takes_the_first_of_ties_and_orders_extreme_integers(length):
    x = np.full(length, -(2**63))
    x[[3, 9, 15]] = 2**63 - 1, 4, 4
    assert host.call("top_k", [x, np.array(4)], {"axis": 0, "largest": True}, [])[1].tolist() == [3, 9, 15, 0]
