"""The cliff finder: engines in worker processes, sampling, statistics, bisection and reports."""
