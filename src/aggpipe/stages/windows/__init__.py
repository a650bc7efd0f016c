"""The window functions of `$setWindowFields`. Importing declares them."""

from aggpipe.stages.windows import calculus, covariance, scaling, sequence  # noqa: F401
