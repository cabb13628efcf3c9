"""Acts in environments, and turns what happens into chunks."""
