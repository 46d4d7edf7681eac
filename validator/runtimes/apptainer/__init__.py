"""Apptainer and SingularityCE, through their command line."""
