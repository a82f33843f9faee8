"""`python -m cliffless` is the `cliffless` command."""

from cliffless.cli import main

main()
