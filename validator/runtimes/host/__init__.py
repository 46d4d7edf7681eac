"""Programs on this machine: the runtime that runs one, and what the engines use to run theirs."""
