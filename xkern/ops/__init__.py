"""The public functions: each validates its arguments, makes a plan and hands it to a back end."""
