"""Reaching a recall: measuring it, the cheapest settings, and the choice of options."""
