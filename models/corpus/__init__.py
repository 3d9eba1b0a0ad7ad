"""Workloads that use packages and models which others wrote, as their own guides do."""
