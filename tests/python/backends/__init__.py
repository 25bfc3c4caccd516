"""External back ends."""
