"""Searching: the choice of plan, and what is done around a back end's scan."""
