"""Styles and helpers that every plot uses."""
