"""Decides who may use the console."""
