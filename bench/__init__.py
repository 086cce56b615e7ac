"""Comparisons with other libraries, and the data sets that they run on. Not part of the wheel."""
