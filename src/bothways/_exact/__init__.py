"""The exact side: closed forms, enumeration and elimination. It never imports PyMC."""
