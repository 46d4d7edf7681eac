"""The frozen values that stages return and checks read."""
