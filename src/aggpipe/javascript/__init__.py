"""JavaScript without files or a network: users' functions, and pipelines in mongosh's syntax."""

from aggpipe.javascript.script import Limits, Script, where_predicate

__all__ = ["Limits", "Script", "where_predicate"]
