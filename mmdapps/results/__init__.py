"""The result of a fit: summaries, resampling, goodness of fit and the saved form."""
