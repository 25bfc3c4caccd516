"""The Relay layer."""
