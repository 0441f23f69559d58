"""`fit`'s default method: G and G⁺, trained through the NPGD iterations.

`fit` sets up a `problem`, chooses an `architecture`, and trains `iterations` by a `recipe`. Then
`export` writes them for the engine, with the checks of `trust`.
"""
