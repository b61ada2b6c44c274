"""Passes over IR."""
