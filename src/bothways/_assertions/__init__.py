"""What an answer asserts, and the test of each assertion."""
