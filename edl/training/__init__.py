"""The loop, the state that it resumes from, and what is fitted after it."""
