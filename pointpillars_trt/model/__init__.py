"""A model folder: its description, its graphs, and how they are rewritten to run."""
