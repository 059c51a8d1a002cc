"""Which programs use accelerators now, and what is known of each."""
