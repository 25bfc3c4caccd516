"""Turning float graphs into integer ones."""
