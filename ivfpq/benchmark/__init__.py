"""Recall against speed for any search engine: choosing settings, timing them, and reporting."""
