"""Models, problems and planted faults that several test files use. The benchmarks import them too."""
