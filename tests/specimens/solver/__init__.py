"""What the tests of the solver share: graphs and densities to try, faults to plant, and assertions."""
