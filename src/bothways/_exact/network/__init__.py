"""Exact inference on discrete networks, by enumeration and by variable elimination."""
