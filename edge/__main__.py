"""The entry point of `python -m edge`."""

from edge.cli import main

main(prog_name="edge")
