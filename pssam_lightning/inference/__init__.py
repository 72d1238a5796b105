"""Estimates, intervals and diagnostics. Arrays go in and numbers come out."""
