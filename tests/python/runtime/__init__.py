"""Compiled models in use, from Python and from C."""
