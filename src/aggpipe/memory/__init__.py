"""The memory budget of a run, and the files that stages spill to."""
