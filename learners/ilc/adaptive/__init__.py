"""What the default learner adds: it learns how the model is wrong, and how far to trust it."""
