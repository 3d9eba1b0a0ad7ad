"""`--int8`: calibrates on some of the program's calls, judges on others, and keeps checking."""
