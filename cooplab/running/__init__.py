"""From a problem and some learners to their results."""
