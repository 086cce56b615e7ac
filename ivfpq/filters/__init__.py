"""Conditions on attributes, and the part of an index that they select."""
