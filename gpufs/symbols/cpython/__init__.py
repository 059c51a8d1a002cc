"""Finds CPython in a process, and names its frames."""
