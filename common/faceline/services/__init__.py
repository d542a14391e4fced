"""Every user operation, implemented once."""
