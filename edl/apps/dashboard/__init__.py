"""The dashboard: labml-app, run on this machine with no database server and no network."""
