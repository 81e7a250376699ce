"""Planning a reservation, when it is made. The cycle sees only what is reserved now."""
