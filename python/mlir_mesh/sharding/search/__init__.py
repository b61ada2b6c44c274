"""The search for the cheapest layouts, as an integer program."""
