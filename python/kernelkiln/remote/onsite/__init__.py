"""Programs that run on the remote, on Python 3.9 or newer with the standard library alone."""
