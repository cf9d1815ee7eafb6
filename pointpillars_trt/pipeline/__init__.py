"""The five stages in order, on the host or on a GPU."""
