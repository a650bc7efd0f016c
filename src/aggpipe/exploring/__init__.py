"""Finding one's way in data: what a source holds, and why a result is empty."""
