"""Takes each function through wait, build, verify, race and keep."""
