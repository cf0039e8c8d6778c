"""The loop, the state that it resumes from, what is fitted after it, and labml's glue."""
