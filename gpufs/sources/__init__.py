"""What Linux itself says about processes and devices."""
