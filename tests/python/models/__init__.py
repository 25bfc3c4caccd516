"""Whole models, and the limits of size."""
