"""From `dataset=` to a data set: files are read, brought to a model's form, and split."""
