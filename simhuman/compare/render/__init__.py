"""A comparison in each of its forms. Text from users and agents stays text in all of them."""
