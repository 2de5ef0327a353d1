"""One folder per operator: its variant table, its plan and its IRON program."""
