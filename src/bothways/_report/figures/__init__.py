"""Plots of reports, exact answers and networks, and the numbers behind them."""
