"""Reading a number with a classifier of single digits: rules cut its ink into pieces, and the model judges them."""
