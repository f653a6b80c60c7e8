"""The default learner: one model in which every variance is a spectrum that the trials reveal, and one judge.

Signals are `(agents, outputs, time)`, and so are their cosine modes. Start reading at `step.py`.
"""
