"""`python -m validator` is `validate-serving`."""

from validator.cli.main import run

run()
