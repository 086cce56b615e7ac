"""The slot table and what is kept beside it."""
