"""Builds the native parts with the pinned compiler."""
