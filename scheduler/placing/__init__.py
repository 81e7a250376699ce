"""Using room that is free: booking units on nodes, and seating workers on peers."""
