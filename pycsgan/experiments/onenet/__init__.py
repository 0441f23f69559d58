"""The OneNet paper's experiments, behind ``pycsgan reproduce onenet``."""
