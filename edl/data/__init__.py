"""Finding, reading, preparing and augmenting images."""
