"""Validated, frozen descriptions of problems. No inference happens here."""
