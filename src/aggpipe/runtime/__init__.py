"""What stages and sources are, and how a run connects and executes them."""
