"""The drop-in cache: its settings, its look-up, and the command that runs a program under it."""
