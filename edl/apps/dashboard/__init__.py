"""The real labml-app, on this machine, with no database and no network."""
