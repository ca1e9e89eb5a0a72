"""Lock files: every package of an image, by file name and hash."""
