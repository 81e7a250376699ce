"""What fits on which node, and which node a placement strategy picks."""
