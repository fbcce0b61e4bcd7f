"""The types that all other folders share, with errors, text, and differences between library versions."""
