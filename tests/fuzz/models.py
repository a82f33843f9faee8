"""Loads a mutated model of either format, and runs it if it loads."""

import warnings

import numpy as np

import cliffless
from tests.fuzz import driver


def load_and_run(data, feeds, enter):
    session = cliffless.InferenceSession(data)
    enter(driver.RUNNING)
    for port in session.get_inputs():
        dtype = {"tensor(float)": "float32", "tensor(double)": "float64"}.get(port.type, port.type[7:-1])
        given = feeds.get(port.name)
        if isinstance(given, np.ndarray) and dtype in np.sctypeDict and given.dtype != object:
            feeds[port.name] = given.astype(dtype)
    session.run(None, {port.name: feeds.get(port.name) for port in session.get_inputs()})


def main(starting_points, mutated):
    """`mutated(number, starting_points())` gives a case's bytes and its feeds."""
    with warnings.catch_warnings(action="ignore"):
        points = starting_points()
    return driver.main(lambda number, enter: load_and_run(*mutated(number, points), enter))
