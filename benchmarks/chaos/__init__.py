"""A soak that breaks everything it can while agents pay people, and then checks the back end's books."""
