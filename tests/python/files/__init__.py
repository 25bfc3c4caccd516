"""Reading and writing files of every format."""
