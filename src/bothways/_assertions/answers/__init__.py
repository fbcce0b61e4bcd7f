"""What each kind of answer asserts. This is the only place that knows both families and tests."""
