"""From torch modules to programs, and the torch interpreter that is every back end's reference."""
