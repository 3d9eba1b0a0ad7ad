"""The only folder that the launcher puts on PYTHONPATH."""
