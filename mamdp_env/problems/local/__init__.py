"""Problems in which each agent has a state of its own, which moves with its neighbours'."""
