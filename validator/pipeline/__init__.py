"""The order of the stages, trying a fix, and putting the report together."""
