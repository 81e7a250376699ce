"""Integer arrays and immutable maps. Nothing here knows of jobs or nodes."""
