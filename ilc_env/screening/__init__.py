"""Which logged samples would mislead the fit and the filters."""
