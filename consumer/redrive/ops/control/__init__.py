"""Pauses, resumes and limits a running service."""
