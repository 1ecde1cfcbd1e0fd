"""`python -m oceangrid`."""

from oceangrid.cli import main

main()
