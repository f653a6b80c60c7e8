"""Linear models of a machine over one trial."""
