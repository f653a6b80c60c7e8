"""The ways to run a learner. Each yields estimates and knows nothing of how they are scored."""
