"""`redrive demo`: a sample service on an embedded broker."""
