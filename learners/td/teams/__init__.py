"""A rule as a team for any loop: its learning from transitions, and its stored form."""
