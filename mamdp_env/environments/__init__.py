"""A problem as an environment, in four forms that wrap one simulation, and as samples in bulk."""
