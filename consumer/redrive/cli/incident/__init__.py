"""The commands that show and steer a running service: status, pause, resume, limit and retries."""
