"""The one table of options, which feeds the command line, the configuration file and the Python API."""
