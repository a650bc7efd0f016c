from tests.views.conftest import db, small_limits, standalone_db

__all__ = ["db", "small_limits", "standalone_db"]
