"""Tests of a formula against the model's log density: a joint, full conditionals and the evidence."""
