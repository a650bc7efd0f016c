"""Views that are kept equal to a run from scratch, at the cost of what has changed."""

from aggpipe.views.config import ViewOptions
from aggpipe.views.refresher import Refresh
from aggpipe.views.view import View

__all__ = ["Refresh", "View", "ViewOptions"]
