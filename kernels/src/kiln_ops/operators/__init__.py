"""The public operators: argument checks, custom ops and autograd."""
