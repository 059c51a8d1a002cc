"""/proc for accelerators."""
