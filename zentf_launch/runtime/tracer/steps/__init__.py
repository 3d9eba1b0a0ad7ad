"""Traces a function of the user's as a whole: a *step*, with its tapes, updates and writes."""
