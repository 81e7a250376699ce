"""Commands, the immutable replica, and the reducer that folds one into the other. Pure."""
