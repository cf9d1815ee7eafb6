"""The user's sensor: its scans into the frame that the model knows, and the boxes back."""
