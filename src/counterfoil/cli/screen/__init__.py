"""What the commands print. Text from users and models stays text."""
