"""Benchmarks of speed, memory and quality. Run each from the project's root: python -m benchmarks.NAME"""
