"""Preprocessing: from an `InputTable` to independent points and their neighbors.

`pipeline.Preprocessor` fits the steps and applies them to new rows. Each step has its own module.
"""
