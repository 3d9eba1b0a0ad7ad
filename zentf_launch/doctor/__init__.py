"""`zentf-info`: the drawing of a machine, and the checks of an installation."""
