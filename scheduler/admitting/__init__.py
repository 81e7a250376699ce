"""Starting the jobs that wait."""
