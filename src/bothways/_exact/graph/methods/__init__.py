"""The methods of integration. None imports another."""
