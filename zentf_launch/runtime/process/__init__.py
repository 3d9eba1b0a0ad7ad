"""What the runtime shares with the program: threads, memory, signals, weights and the stack."""
