"""The files: their names, contents and access rules. Nothing here knows of FUSE."""
