"""Runs valid random models against ONNX Runtime: `python -m tests.fuzz.generated_graphs FIRST COUNT`.

One case in eight is a convolutional network, and the others are graphs of assorted operators.
"""

import os
import random
import sys

from cliffless import CliffError
from tests.compiler.test_random_networks import test_agrees_at_any_size_and_for_any_thread_count as check_network
from tests.formats.onnx.test_random_graphs import check_graph
from tests.fuzz import driver


def attempt(number, enter):
    os.environ.pop("CLIFFLESS_NO_CACHE", None)  # a network is opened twice, and the cache is in the scratch folder
    try:
        if number % 8 == 0:
            check_network(number)
        else:
            check_graph(random.Random(number))
    except CliffError as error:
        return f"fault: a valid model was refused: {error}"
    return "agreed"


if __name__ == "__main__":
    sys.exit(driver.main(attempt))
