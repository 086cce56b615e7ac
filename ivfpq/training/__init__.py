"""Learning centroids, codebooks and rotations, on any back end."""
