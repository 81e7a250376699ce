"""The engine of rules version 1. It is released, so none of its decisions may change."""
