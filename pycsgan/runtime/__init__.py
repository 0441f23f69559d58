"""Programs, decoder files and the `Decoder` that runs them. Imports only NumPy."""
