"""Writes documents as files, for `Cursor.write`, `Database.dump` and the command line."""
