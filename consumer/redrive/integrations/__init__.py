"""Fits a service to Django and Sentry. Each module is imported only if `integrations` names it."""
