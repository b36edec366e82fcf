"""Dates and times in every form that users supply. `parsing.parse_times` is the entry point."""
