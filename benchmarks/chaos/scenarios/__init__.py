"""The kinds of work in the soak, one to a module. `scenario.py` says what each must define."""
