"""One model of a profile, with a reader or writer for each format."""
