"""The filters of Schöllig and D'Andrea, which take the model and the variances to be right."""
