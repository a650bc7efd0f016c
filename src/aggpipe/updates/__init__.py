"""Updates of canonical documents: operators, replacements and pipelines."""
