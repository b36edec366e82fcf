"""Models whose state is hidden, so that a step has no simple law given the past."""
