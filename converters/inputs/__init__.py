"""The user's frames, and how their pixels reach a model."""
