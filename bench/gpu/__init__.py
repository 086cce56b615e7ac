"""The logic of scripts/gpu-check. See docs/gpu-check.md."""
