"""What the tests share: servers, back ends and programs."""
