"""The methods of a `Collection`, by family, and their keywords and cursor."""
