"""The web console: pages over `DeadLetters` and the status code."""
