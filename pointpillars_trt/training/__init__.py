"""Training the network in torch, from a labelled folder to a model folder."""
