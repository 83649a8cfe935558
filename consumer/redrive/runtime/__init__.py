"""The loop that joins the core to the adapters."""
