"""Reads a tree: a mounted one, or one run inside this process."""
