"""The engine of rules version 2: one order over all workers, in which an asker takes only from later ones.

`cycle.py` has its one loop, and the reason why that ends. `order.py` says what the order is.
"""
