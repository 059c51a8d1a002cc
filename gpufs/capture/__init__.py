"""Watches programs from outside, with BPF."""
