"""`analyze`, its reports and the command, and functions that accept any family of models."""
