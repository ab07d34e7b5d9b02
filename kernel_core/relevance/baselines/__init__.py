"""Older tests to compare with. None is a safe default: each module says what its null is, and when it fails."""
