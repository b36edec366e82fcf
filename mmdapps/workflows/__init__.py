"""Jobs that run several fits."""
