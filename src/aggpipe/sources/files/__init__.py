"""JSON and BSON files, globs of them, and folders that act as databases."""

from aggpipe.sources.files.finding import Folder, is_open_file, open_file_source, path_source
from aggpipe.sources.files.source import FileSource

__all__ = ["FileSource", "Folder", "is_open_file", "open_file_source", "path_source"]
