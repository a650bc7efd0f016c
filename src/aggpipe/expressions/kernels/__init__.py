"""numpy versions of the hot operators. Each returns None for what it cannot do exactly."""
