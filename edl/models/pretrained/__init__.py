"""Pretrained backbones, on which an evidential head classifies photos."""
