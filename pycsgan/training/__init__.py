"""Training: one shared loop, the default recipe behind ``pycsgan.fit``, and the paper's recipes."""
