"""The NPGD paper's experiments, behind ``pycsgan reproduce npgd``."""
