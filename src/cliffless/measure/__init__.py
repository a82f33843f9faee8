"""The cliff finder: it measures a model on any runtime, and finds what made it slower.

Each folder imports only from those below it in this list.

    bisection   Searches releases or commits for the one that brought a change.
    reports     Writes results as JSON, tables, a page or a reproducer, and reads saved ones.
    analysis    Benchmarks, comparisons, profiles and cliff probes, with their statistics.
    engines     Starts an engine in fresh, pinned processes, and takes timings from them.
    inputs      The model, its graph, and the arrays that it is fed.
    worker      The code that runs inside those processes.

`settings` says how to measure, and `records` holds what was measured.
"""
