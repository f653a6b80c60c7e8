"""From an expected error to the next input, within a machine's limits."""
