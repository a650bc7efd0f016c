"""The machinery of `$lookup` and `$graphLookup`."""
