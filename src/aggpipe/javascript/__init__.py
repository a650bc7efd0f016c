"""JavaScript without files or a network: users' functions, and pipelines in mongosh's syntax."""

from aggpipe.javascript.script import Limits, Script

__all__ = ["Limits", "Script"]
