"""From the log files of real machines to arrays."""
