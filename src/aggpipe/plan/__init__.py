"""From a pipeline to a plan: parsing, rewriting and explaining."""
