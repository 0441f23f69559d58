"""The papers' experiments, behind ``pycsgan reproduce``.

OneNet's are in `onenet`, and the NPGD paper's are here. Both use `datasets`, `kept` and
`tabulation`.
"""
