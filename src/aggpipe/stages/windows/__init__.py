"""The window functions of `$setWindowFields`. Importing declares them."""

from aggpipe.stages.windows import calculus, covariance, sequence  # noqa: F401
