"""JavaScript without files or a network: users' functions, and pipelines in mongosh's syntax."""

from aggpipe.javascript.engine import Engine, Script, where_predicate
from aggpipe.javascript.sandbox import Limits

__all__ = ["Engine", "Limits", "Script", "where_predicate"]
