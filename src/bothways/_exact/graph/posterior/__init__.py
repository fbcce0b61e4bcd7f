"""What is asked of a solved plan: marginals, draws and predictives. It sees only the protocol."""
