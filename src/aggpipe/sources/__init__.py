"""Where documents come from: iterables, files and MongoDB servers."""
