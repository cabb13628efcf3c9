"""The networks, from raw observations to action distributions and values."""
