"""Databases that are kept in files: folders, zip and tar files, and mongodump's archives."""
