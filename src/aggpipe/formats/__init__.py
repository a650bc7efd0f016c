"""Formats of bytes that readers and writers both know: compression, and mongodump's layouts."""
