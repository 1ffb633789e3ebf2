"""Reading and writing files, with no policy."""
