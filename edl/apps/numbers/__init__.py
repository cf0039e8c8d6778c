"""The number reader: a detector finds lines of writing, and a line recognizer reads each. Both are evidential."""
