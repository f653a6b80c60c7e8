"""Temporal-difference learners: the rule language, and one file for each algorithm."""
