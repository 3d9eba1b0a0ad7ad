"""Where the program's calls are caught. Each module has one `install(config)`."""
