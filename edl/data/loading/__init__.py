"""Loading what `dataset=` names: a public set, a user's files, or a torch Dataset."""
