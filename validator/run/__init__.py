"""A job, its validations, the loop that runs the steps, and the judge."""
