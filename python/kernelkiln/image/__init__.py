"""Turns a lock into an image, or into a folder with the same content."""
