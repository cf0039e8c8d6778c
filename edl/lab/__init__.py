"""The labml experiment and dashboard: the only code that imports labml."""
