"""Errors, checks of arguments, arrays and files. Nothing here knows of graphs or models."""
