"""What each command does to the replica, and what time and freed budgets carry on with afterwards."""
