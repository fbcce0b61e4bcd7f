"""The report, and its text, JSON, HTML and plots."""
