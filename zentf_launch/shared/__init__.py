"""What both the launcher and the user's process need. It imports only the standard library."""
