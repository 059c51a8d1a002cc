"""Turns addresses into names, lines and instructions."""
