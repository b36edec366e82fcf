"""Tests of whether two samples come from the same law."""
