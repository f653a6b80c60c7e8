"""A fleet's variances, fitted to its trials."""
