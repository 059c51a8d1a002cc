"""Serves the tree through FUSE."""
