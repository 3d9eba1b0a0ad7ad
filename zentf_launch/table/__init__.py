"""The lookup table: which settings won where."""
