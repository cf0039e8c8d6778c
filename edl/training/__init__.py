"""The objective, the loop and the state that it resumes from."""
