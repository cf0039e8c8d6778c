"""Photos, classified by an evidential head on a pretrained backbone."""
