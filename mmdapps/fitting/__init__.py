"""Fitting a user's simulator, and the options that all fits share."""
