"""Logs of real machines: reading them, judging their samples, and fitting a fleet's variances."""
