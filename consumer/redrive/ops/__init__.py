"""What operators do: look at dead letters and waiting retries, and act on them."""
