"""Each algorithm, written as a program."""
