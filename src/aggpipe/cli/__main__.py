"""`python -m aggpipe.cli`."""

from aggpipe.cli import main

main()
