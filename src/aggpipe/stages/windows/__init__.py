"""The window functions of `$setWindowFields`. Importing declares them."""

from aggpipe.stages.windows import accumulated, calculus, moments, sequence  # noqa: F401
