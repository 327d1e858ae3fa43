"""Running a model: its scores, and what drove them."""
