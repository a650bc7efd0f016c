"""Data files, globs of them, and the folders and backups that act as databases."""

from aggpipe.sources.files.finding import is_open_file, open_file_source, path_source
from aggpipe.sources.files.source import FileSource

__all__ = ["FileSource", "is_open_file", "open_file_source", "path_source"]
