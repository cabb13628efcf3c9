"""Playing, and with Hogwild learning, in other processes. A run on one machine imports none of this."""
